//! The live fabric page and the metrics. The page is embedded, and loads nothing from elsewhere.

mod access;
mod feed;
mod routes;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

pub use access::Token;
use actix::{Actor, Arbiter, System};
use actix_web::middleware::{DefaultHeaders, from_fn};
use actix_web::web::Data;
use actix_web::{App, HttpServer};
use softib_observer::Observer;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const MOST_CONNECTIONS: usize = 256;
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

/// Listens on loopback. Port 0 picks a free one.
pub fn listen(port: u16) -> io::Result<TcpListener> {
    TcpListener::bind((std::net::Ipv4Addr::LOCALHOST, port))
}

/// The address to open in a browser.
pub fn url(listener: &TcpListener, token: &Token) -> io::Result<String> {
    Ok(format!("http://{}/?token={token}", listener.local_addr()?))
}

/// Serves until the fabric ends.
pub fn serve(observer: Observer, listener: TcpListener, token: Token) -> io::Result<()> {
    let (observer, token) = (Arc::new(observer), Data::new(token));
    System::new().block_on(async {
        // The feed has a thread of its own, because it waits for the fabric's servers.
        let observed = observer.clone();
        let feed =
            feed::Feed::start_in_arbiter(&Arbiter::new().handle(), |_| feed::Feed::new(observed));
        let location = observer.location.clone();
        let application = move || {
            let headers = DefaultHeaders::new()
                .add(("Content-Security-Policy", CONTENT_POLICY))
                .add(("X-Content-Type-Options", "nosniff"))
                .add(("Referrer-Policy", "same-origin"))
                .add(("Cache-Control", "no-store"));
            App::new()
                .app_data(Data::from(observer.clone()))
                .app_data(Data::new(feed.clone()))
                .app_data(token.clone())
                .wrap(from_fn(access::check))
                .wrap(headers)
                .configure(routes::add)
        };
        let server = HttpServer::new(application)
            .workers(1)
            .max_connections(MOST_CONNECTIONS)
            .disable_signals();
        let server = server.listen(listener)?.run();
        let handle = server.handle();
        actix::spawn(async move {
            while location.status().is_ok() {
                actix::clock::sleep(CHECK_INTERVAL).await;
            }
            handle.stop(false).await;
        });
        server.await
    })
}
