//! Listeners and connections for tokio. They must be made inside a runtime with I/O enabled.

use std::os::fd::{AsFd, OwnedFd};

use tokio::io::unix::AsyncFd;
use tokio::sync::Mutex;

use super::handshake::Handshake;
use super::{Connection, ConnectionRequest, Listener, Options};
use crate::verbs::asynchronous::{watch, when_readable};
use crate::{Completion, Host, Request, Result};

#[derive(Debug)]
pub struct AsyncListener {
    readable: AsyncFd<OwnedFd>,
    listener: Listener,
}

/// A [`Connection`] whose calls are futures. A cancelled `receive` loses no message; a cancelled
/// `send` or `run` may still take effect.
#[derive(Debug)]
pub struct AsyncConnection {
    sends: Mutex<AsyncFd<OwnedFd>>,
    receives: Mutex<AsyncFd<OwnedFd>>,
    connection: Connection,
}

async fn now_or_when_readable<T>(
    source: &AsyncFd<OwnedFd>,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    match attempt()? {
        Some(value) => Ok(value),
        None => when_readable(source, attempt).await,
    }
}

impl AsyncListener {
    /// Listens on the current host. Port 0 takes a free one.
    pub fn bind(port: u16) -> Result<Self> {
        Self::bind_on(&Host::current()?, port)
    }

    pub fn bind_on(host: &Host, port: u16) -> Result<Self> {
        let listener = Listener::bind_on(host, port)?;
        Ok(Self { readable: watch(&listener)?, listener })
    }

    pub fn port(&self) -> u16 {
        self.listener.port()
    }

    /// Cancelling this after a request has come rejects that request.
    pub async fn accept(&self) -> Result<AsyncConnection> {
        self.next_request().await?.accept_async(Options::default()).await
    }

    pub async fn next_request(&self) -> Result<ConnectionRequest> {
        when_readable(&self.readable, || self.listener.try_next_request()).await
    }
}

impl ConnectionRequest {
    pub async fn accept_async(self, options: Options) -> Result<AsyncConnection> {
        AsyncConnection::complete(self.begin(options)?).await
    }
}

impl AsyncConnection {
    /// Connects the current host to `HOST:PORT`.
    pub async fn connect(place: &str) -> Result<Self> {
        Self::connect_from(&Host::current()?, place).await
    }

    pub async fn connect_from(host: &Host, place: &str) -> Result<Self> {
        Self::connect_with(host, place, Options::default()).await
    }

    pub async fn connect_with(host: &Host, place: &str, options: Options) -> Result<Self> {
        Self::complete(Handshake::connect(host, place, options)?).await
    }

    async fn complete(mut handshake: Handshake) -> Result<Self> {
        let readable = watch(handshake.identifier.as_fd())?;
        let connection = when_readable(&readable, || handshake.advance()).await?;
        let sends = watch(&connection.queues.sends.channel)?.into();
        Ok(Self { sends, receives: watch(&connection.queues.receives.channel)?.into(), connection })
    }

    pub fn local_address(&self) -> super::Address {
        self.connection.local_address()
    }

    pub fn peer_address(&self) -> super::Address {
        self.connection.peer_address()
    }

    pub fn peer_data(&self) -> &[u8] {
        self.connection.peer_data()
    }

    pub fn domain(&self) -> &crate::ProtectionDomain {
        self.connection.domain()
    }

    pub fn disconnect(&self) -> Result<()> {
        self.connection.disconnect()
    }

    pub async fn send(&self, message: &[u8]) -> Result<()> {
        self.connection.recycle(self.run(self.connection.prepare(message)?).await?);
        Ok(())
    }

    pub async fn receive(&self) -> Result<Option<Vec<u8>>> {
        let readable = self.receives.lock().await;
        now_or_when_readable(&readable, || self.connection.try_receive()).await
    }

    pub async fn run(&self, request: Request<'_>) -> Result<Completion> {
        let readable = self.sends.lock().await;
        let complete = || now_or_when_readable(&readable, || self.connection.try_complete());
        if self.connection.is_sending() {
            let _of_a_cancelled_call = complete().await?;
        }
        self.connection.post(request)?;
        Ok(complete().await?.ok()?)
    }
}
