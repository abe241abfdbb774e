//! The live page's server.

mod browser;
mod page;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;
use softib_integration::{DEADLINE, Fabric, Running, Sandbox, wait_until};

use super::lifetime::Lasting;

struct Site {
    url: String,
    address: String,
    token: String,
}

impl Site {
    fn at(url: &str) -> Self {
        let url = url.trim_end();
        let (address, token) = url.strip_prefix("http://").unwrap().split_once("/?token=").unwrap();
        Self { url: url.into(), address: address.into(), token: token.into() }
    }

    fn serve(fabric: &Fabric) -> (Self, Running) {
        let mut server = fabric.softib("web").spawn();
        server.wait_for_output("\n");
        (Self::at(&server.stdout()), server)
    }

    fn open(&self, request: &str, headers: &str) -> BufReader<TcpStream> {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        write!(stream, "{request} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n").unwrap();
        BufReader::new(stream)
    }

    /// The status and the body.
    fn exchange(&self, request: &str, headers: &str) -> (u16, String) {
        let mut response = String::new();
        self.open(request, headers).read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    fn credentials(&self) -> String {
        format!("Host: {}\r\nAuthorization: Bearer {}", self.address, self.token)
    }

    fn ask(&self, request: &str) -> (u16, String) {
        self.exchange(request, &self.credentials())
    }

    fn wait_for_frame(&self, condition: impl Fn(&Value) -> bool) {
        let mut lines = self.open("GET /events", &self.credentials()).lines();
        wait_until("such a frame", || {
            let line = lines.next().unwrap().unwrap();
            line.strip_prefix("data: ")
                .is_some_and(|frame| condition(&serde_json::from_str(frame).unwrap()))
        });
    }
}

#[test]
fn a_request_needs_the_token_a_local_name_and_no_foreign_origin() {
    let fabric = Fabric::start("");
    let (site, _server) = Site::serve(&fabric);
    assert!(site.address.starts_with("127.0.0.1:"));
    let (host, token) = (format!("Host: {}", site.address), &site.token);
    for (request, headers, status) in [
        (format!("GET /?token={token}"), host.clone(), 200),
        (
            format!("GET /?token={token}"),
            "Host: localhost:9\r\nOrigin: http://localhost:9".into(),
            200,
        ),
        ("GET /".into(), host.clone(), 403),
        ("GET /metrics?token=".into(), host.clone(), 403),
        (format!("GET /events?token={}", &token[1..]), host.clone(), 403),
        (format!("GET /topology?token={token}0"), host.clone(), 403),
        (format!("GET /?token={token}"), "Host: localhost.example".into(), 403),
        (
            format!("POST /links/1/cut?token={token}"),
            format!("{host}\r\nOrigin: http://site.example"),
            403,
        ),
        (format!("GET /links/1/cut?token={token}"), host.clone(), 405),
        (format!("POST /links/999999/cut?token={token}"), host.clone(), 404),
    ] {
        assert_eq!(site.exchange(&request, &headers).0, status, "{request} with {headers}");
    }
}

#[test]
fn a_link_is_cut_and_restored() {
    let fabric = Fabric::start("--link roce");
    let (site, _server) = Site::serve(&fabric);
    let topology: Value = serde_json::from_str(&site.ask("GET /topology").1).unwrap();
    let link = &topology["links"][0]["id"];
    let state = || fabric.exec("host1", "ibv_devinfo").succeeds();

    assert_eq!(site.ask(&format!("POST /links/{link}/cut")).0, 204);
    site.wait_for_frame(|frame| {
        frame["inactive"][0][0] == *link && frame["inactive"][0][1] == "DOWN"
    });
    state().prints("PORT_DOWN");

    assert_eq!(site.ask(&format!("POST /links/{link}/restore")).0, 204);
    state().prints("PORT_ACTIVE");
}

#[test]
fn up_serves_the_page_outside_its_namespace_until_down() {
    let fabric = Lasting(Sandbox::new());
    let site = Site::at(&fabric.0.softib("up --isolate --web").succeeds().stdout);
    fabric.0.softib("restart hca").succeeds();
    assert!(
        site.ask("GET /metrics").1.contains("softib_service_restarts_total{service=\"hca\"} 1\n")
    );
    let mut feed = site.open("GET /events", &site.credentials());
    assert!(!feed.fill_buf().unwrap().is_empty());
    fabric.0.softib("down").succeeds();
    let ending = feed.read_to_end(&mut Vec::new());
    assert!(!ending.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock));
}
