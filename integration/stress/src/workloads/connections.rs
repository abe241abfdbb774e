//! Connections through the connection manager: accepted or rejected, used, and ended.

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use softib_sdk::cm::{Connection, ConnectionError, ConnectionRequest, Listener, Options};
use softib_sdk::{Error, Host};

use crate::dice::{self, same_bytes};
use crate::{Setting, Workload};

const GREETING_BYTES: usize = 32;
const MESSAGE_BYTES: usize = 10_000;

pub struct Connections {
    listener: Listener,
    client: Host,
}

/// What both ends of a round know.
struct Script {
    greeting: Vec<u8>,
    answer: Vec<u8>,
    is_accepted: bool,
    messages: Vec<Vec<u8>>,
}

impl Connections {
    pub fn new(setting: &Setting) -> Result<Self> {
        let listener = Listener::bind_on(&setting.fabric.host("host1")?, 0)?;
        Ok(Self { listener, client: setting.fabric.host("host2")? })
    }

    /// Drops `sending` once its messages are sent.
    fn call(&self, script: &Script, sending: Sender<()>) -> Result<()> {
        let place = format!("host1:{}", self.listener.port());
        let connection = match (
            Connection::connect_with(&self.client, &place, options(&script.greeting)),
            script.is_accepted,
        ) {
            (Err(Error::Connection(ConnectionError::Rejected { private_data, .. })), false) => {
                return same_bytes(
                    "a rejection's data",
                    &private_data[..GREETING_BYTES],
                    &script.answer,
                );
            }
            (Ok(_), false) => bail!("a rejected connection was established"),
            (connection, _) => connection?,
        };
        same_bytes(
            "an acceptance's data",
            &connection.peer_data()[..GREETING_BYTES],
            &script.answer,
        )?;
        script.messages.iter().try_for_each(|message| connection.send(message))?;
        drop(sending);
        ensure!(connection.receive()?.is_none(), "a message came that was not sent");
        Ok(())
    }
}

fn options(private_data: &[u8]) -> Options {
    Options {
        private_data: private_data.to_vec(),
        message_bytes: MESSAGE_BYTES,
        receives: 4,
        ..Options::default()
    }
}

/// `all_sent` waits for the caller's sends, which a disconnection would flush.
fn answer(request: ConnectionRequest, script: &Script, all_sent: impl FnOnce()) -> Result<()> {
    same_bytes("a request's data", &request.private_data()[..GREETING_BYTES], &script.greeting)?;
    if !script.is_accepted {
        return Ok(request.reject(&script.answer)?);
    }
    let connection = request.accept(options(&script.answer))?;
    for message in &script.messages {
        same_bytes(
            "a message",
            &connection.receive()?.context("the connection ended early")?,
            message,
        )?;
    }
    all_sent();
    Ok(connection.disconnect()?)
}

impl Workload for Connections {
    fn round(&mut self, dice: &mut Rng) -> Result<()> {
        let script = Script {
            greeting: dice::bytes(dice, GREETING_BYTES),
            answer: dice::bytes(dice, GREETING_BYTES),
            is_accepted: dice.u8(..4) != 0,
            messages: (0..dice.u8(1..6)).map(|_| dice::message(dice, MESSAGE_BYTES)).collect(),
        };
        let (sending, all_sent) = mpsc::channel();
        thread::scope(|scope| {
            let caller = scope.spawn(|| self.call(&script, sending));
            let answered = loop {
                if let Some(request) = self.listener.try_next_request()? {
                    break answer(request, &script, || _ = all_sent.recv());
                } else if caller.is_finished() {
                    break Err(anyhow::anyhow!("no request reached the listener"));
                }
                thread::sleep(Duration::from_millis(1));
            };
            let called = caller.join().expect("the caller does not panic");
            match (called, answered) {
                (Err(one), Err(other)) => {
                    Err(one.context(format!("the listener saw: {other:#}; the caller saw")))
                }
                (called, answered) => called.and(answered),
            }
        })
    }
}
