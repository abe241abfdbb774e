//! `softib demo`: a short tour that moves real data through the SDK, and checks it.

use std::io::{self, Write};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use softib_observer::Account;
use softib_sdk::{
    Access, Completion, CompletionQueue, Fabric, Host, ProtectionDomain, QueuePair, QueuePairKind,
    Request,
};
use softib_supervisor::Lifetime;

use crate::options::FabricOptions;

const PATIENCE: Duration = Duration::from_secs(120);
const BULK_BYTES: usize = 1 << 20;

type Step = fn(&Tour) -> Result<String>;

const STEPS: [(&str, Step); 6] = [
    ("connect", Tour::describe),
    ("send", Tour::send),
    ("write, read", Tour::write_and_read),
    ("atomic", Tour::add),
    ("crash", Tour::survive_a_crash),
    ("mistake", Tour::make_a_mistake),
];

pub fn run() -> Result<()> {
    let location = softib_supervisor::Fabric::private_location()?;
    let _running = FabricOptions::default().design()?.start(&location, Lifetime::Private)?;
    let tour = Tour::start(Fabric::at(location)?)?;
    for (name, step) in STEPS {
        let outcome = step(&tour).with_context(|| format!("the step `{name}` failed"))?;
        writeln!(io::stdout(), "{name:13}{outcome}")?;
    }
    Ok(writeln!(io::stdout(), "\nNow try a program of your own, or: softib pair -- ib_write_bw")?)
}

struct End {
    domain: ProtectionDomain,
    completions: CompletionQueue,
    queue_pair: QueuePair,
}

impl End {
    fn open(host: &Host) -> Result<Self> {
        let adapter = host.open()?;
        let (domain, completions) = (adapter.protection_domain()?, adapter.completion_queue(16)?);
        let queue_pair =
            domain.queue_pair(QueuePairKind::ReliableConnected, &completions).build()?;
        Ok(Self { domain, completions, queue_pair })
    }

    fn perform(&self, request: Request<'_>) -> softib_sdk::Result<Completion> {
        self.queue_pair.post(request)?;
        self.completions.wait(PATIENCE)
    }
}

struct Tour {
    fabric: Fabric,
    client: End,
    server: End,
}

impl Tour {
    fn start(fabric: Fabric) -> Result<Self> {
        let (client, server) =
            (End::open(&fabric.host("host1")?)?, End::open(&fabric.host("host2")?)?);
        client.queue_pair.connect(&server.queue_pair.endpoint()?)?;
        server.queue_pair.connect(&client.queue_pair.endpoint()?)?;
        Ok(Self { fabric, client, server })
    }

    fn describe(&self) -> Result<String> {
        let [near, far] = [&self.client, &self.server].map(|end| end.queue_pair.number());
        Ok(format!("queue pair {near} on host1 is connected, through a switch, to {far} on host2"))
    }

    fn deliver(&self, message: &str) -> Result<()> {
        self.server
            .queue_pair
            .post_receive(self.server.domain.buffer(message.len())?)
            .map_err(softib_sdk::Error::from)?;
        let _done = self
            .client
            .perform(Request::send(self.client.domain.buffer_from(message.as_bytes())?))?
            .ok()?;
        let received = self.server.completions.wait(PATIENCE)?.ok()?;
        ensure!(received.bytes() == message.as_bytes(), "other bytes arrived");
        Ok(())
    }

    fn send(&self) -> Result<String> {
        let message = "hello, fabric";
        self.deliver(message)?;
        Ok(format!("host2 received {message:?}"))
    }

    fn write_and_read(&self) -> Result<String> {
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ;
        let region = self.server.domain.region(BULK_BYTES, access)?;
        let pattern: Vec<u8> = (0..BULK_BYTES).map(|index| (index % 251) as u8).collect();
        let _done = self
            .client
            .perform(Request::write(self.client.domain.buffer_from(&pattern)?, region.remote()))?
            .ok()?;
        let read = self
            .client
            .perform(Request::read(self.client.domain.buffer(BULK_BYTES)?, region.remote()))?
            .ok()?;
        ensure!(
            region.area().to_vec() == pattern && read.bytes() == pattern,
            "other bytes arrived"
        );
        Ok(format!("{BULK_BYTES} bytes went into host2's memory and came back, every one right"))
    }

    fn add(&self) -> Result<String> {
        let region = self.server.domain.region(8, Access::LOCAL_WRITE | Access::REMOTE_ATOMIC)?;
        let word = region.area().word(0);
        word.store(40, SeqCst);
        let _done = self
            .client
            .perform(Request::fetch_and_add(self.client.domain.buffer(8)?, region.remote(), 2))?
            .ok()?;
        let sum = word.load(SeqCst);
        ensure!(sum == 42, "40 + 2 gave {sum}");
        Ok(format!("host1 added 2 to the 40 in host2's memory, which now holds {sum}"))
    }

    fn survive_a_crash(&self) -> Result<String> {
        let start = Instant::now();
        self.fabric.location().restart("hca")?;
        self.deliver("still here")?;
        let pause = start.elapsed().as_millis();
        Ok(format!(
            "the adapters' server was killed; {pause} ms later the same connection delivered again"
        ))
    }

    fn make_a_mistake(&self) -> Result<String> {
        let read_only = self.server.domain.region(8, Access::REMOTE_READ)?;
        let mut logbook = self.fabric.logbook()?.reader();
        logbook.fresh();
        let completion = self.client.perform(Request::write(
            self.client.domain.buffer_from(b"trespass")?,
            read_only.remote(),
        ))?;
        ensure!(
            completion.ok().is_err() && read_only.area().to_vec() != b"trespass",
            "the write was let through"
        );
        let hosts = self.fabric.location().hosts()?;
        let accounts: Vec<_> =
            logbook.fresh().iter().map(|record| Account::new(record, &hosts).to_string()).collect();
        Ok(format!(
            "a write to read-only memory failed, and `softib why` explains:\n\n{}",
            accounts.join("\n")
        ))
    }
}
