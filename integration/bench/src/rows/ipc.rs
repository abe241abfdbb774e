//! A call and its reply, through a server that does nothing else.

use std::time::Instant;

use anyhow::Result;
use softib_ipc::broker::Link;
use softib_ipc::channel::{Endpoint, Incoming, Protocol, Roster};
use softib_ipc::rig::Rig;
use softib_ipc::store::Store;

use crate::bench::pin;
use crate::floors::{self, Child};
use crate::row::{Figure, Row, Unit};
use crate::statistics::quantile;

const CALLS: usize = 50_000;

enum Echo {}

impl Protocol for Echo {
    const SERVICE: &'static str = "echo";
    type Request = u64;
    type Reply = u64;
}

pub fn rows() -> Vec<Row> {
    vec![
        Row::new("ipc/call", call("call and reply", 1))
            .beside(floors::futex_round_trip())
            .at_most(1.2),
        Row::new("ipc/call/one-cpu", call("call and reply, on one CPU", 0)),
    ]
}

/// The median, from a client on the first CPU to a server process on `server_cpu`.
fn call(name: &'static str, server_cpu: usize) -> Figure {
    Figure::new(name, Unit::Seconds, move |bench| {
        let (client_cpu, server_cpu, calls) =
            (bench.cpu(0), bench.cpu(server_cpu), bench.count(CALLS));
        let rig = Rig::new(&[Echo::SERVICE]);
        let link = rig.link(Echo::SERVICE);
        let _server = Child::fork(|| _ = serve(link, server_cpu))?;
        let connection = rig.connect::<Echo>(0);
        let client = std::thread::spawn(move || {
            pin(client_cpu)?;
            let time = |number| {
                let start = Instant::now();
                anyhow::ensure!(*connection.call(&number)? == number, "the echo differs");
                Ok(start.elapsed().as_secs_f64())
            };
            (0..calls as u64).map(time).collect::<Result<Vec<_>>>()
        });
        Ok(quantile(&mut client.join().expect("the client does not panic")?, 0.5))
    })
}

fn serve(link: Link, cpu: usize) -> Result<()> {
    pin(cpu)?;
    let (store, roster) = Store::open(link.store_file(), 1, Roster::new)?;
    let (mut endpoint, mut journal) = (Endpoint::<Echo>::new(link, roster)?, store.journal(0));
    let step = journal.step();
    loop {
        match endpoint.next(&step, None) {
            Incoming::Request(request) => {
                endpoint.reply(&step, request.reply_to, &request.message.decode())
            }
            Incoming::Shutdown => return Ok(()),
            _ => {}
        }
    }
}
