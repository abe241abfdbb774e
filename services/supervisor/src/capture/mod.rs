//! Writes what the tap sees to a file, on a thread of its own so that a slow file stalls nothing.

mod pcap;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::Errno;
use rustix::net::RecvFlags;
use softib_ipc::{lock, parcel};
use softib_runtime::capture::{Filter, Summary};
use softib_runtime::control::Reply;
use softib_runtime::{Explanation, LinkLayer, Logbook, Severity};
use softib_tap::Tap;

const DRAIN_INTERVAL: Duration = Duration::from_millis(4);
/// A pipe that nobody reads must not keep the fabric from ending.
const TIME_TO_FLUSH: Duration = Duration::from_secs(20);

/// Runs one capture at a time.
pub(crate) struct Recorder {
    tap: Tap,
    link: LinkLayer,
    logbook: Logbook,
    busy: AtomicBool,
    fabric_has_ended: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Recorder {
    pub(crate) fn new(tap: Tap, link: LinkLayer, logbook: Logbook) -> Arc<Self> {
        let (busy, fabric_has_ended, thread) = Default::default();
        Arc::new(Self { tap, link, logbook, busy, fabric_has_ended, thread })
    }

    /// With a `client`, the capture lasts until that socket closes, and is reported to it.
    pub(crate) fn start(
        self: &Arc<Self>,
        file: OwnedFd,
        filter: Filter,
        client: Option<OwnedFd>,
    ) -> io::Result<()> {
        if self.busy.swap(true, Acquire) {
            let refusal = Reply::Refused("another capture is running".into());
            return client.map_or(Ok(()), |client| parcel::send(client, &refusal, &[]));
        }
        self.tap.set_capturing(true);
        let recorder = self.clone();
        let thread =
            thread::Builder::new().spawn(move || recorder.run(file.into(), &filter, client));
        *lock(&self.thread) = Some(thread.inspect_err(|_| self.release())?);
        Ok(())
    }

    /// Call it once the servers are gone: it writes their last packets.
    pub(crate) fn finish(&self) {
        self.fabric_has_ended.store(true, Release);
        let thread = lock(&self.thread).take();
        let deadline = Instant::now() + TIME_TO_FLUSH;
        while thread.as_ref().is_some_and(|thread| !thread.is_finished())
            && Instant::now() < deadline
        {
            thread::sleep(DRAIN_INTERVAL);
        }
    }

    fn release(&self) {
        self.tap.set_capturing(false);
        self.busy.store(false, Release);
    }

    fn run(&self, file: File, filter: &Filter, client: Option<OwnedFd>) {
        // A client that cannot be told has gone, which the first turn will notice.
        let _ = client.as_ref().map(|client| parcel::send(client, &Reply::Done, &[]));
        let is_wanted =
            || !self.fabric_has_ended.load(Acquire) && client.as_ref().is_none_or(is_open);
        let mut summary = Summary::default();
        summary.failure = self
            .record(&file, filter, is_wanted, &mut summary.written)
            .err()
            .map(|it| it.to_string());
        summary.lost = self.tap.frames_lost();
        self.release();
        if let Some(client) = client {
            let _ = parcel::send(client, &summary, &[]);
        } else if summary.failure.is_some() || summary.lost > 0 {
            let _ = writeln!(io::stderr(), "softib: {summary}");
            self.logbook.record(
                Explanation::new("capture-incomplete", summary).severity(Severity::Warning),
            );
        }
    }

    fn record(
        &self,
        file: &File,
        filter: &Filter,
        is_wanted: impl Fn() -> bool,
        written: &mut u64,
    ) -> io::Result<()> {
        if file.metadata()?.is_file() && !fcntl_getfl(file)?.contains(OFlags::APPEND) {
            file.set_len(0)?;
        }
        write_whole(file, &pcap::header(self.link))?;
        let count = filter.count.unwrap_or(u64::MAX);
        let mut is_last_turn = false;
        while !is_last_turn && *written < count {
            is_last_turn = !is_wanted();
            let (mut bytes, mut packets) = (Vec::new(), 0);
            let frames = self.tap.drain();
            for (packet, frame) in
                frames.iter().filter(|it| filter.admits(&it.0)).take((count - *written) as usize)
            {
                pcap::append_record(&mut bytes, self.link, packet.time, frame);
                packets += 1;
            }
            write_whole(file, &bytes)?;
            *written += packets;
            if frames.is_empty() {
                thread::sleep(DRAIN_INTERVAL);
            }
        }
        Ok(())
    }
}

fn is_open(socket: &OwnedFd) -> bool {
    matches!(
        rustix::net::recv(socket, &mut [0u8; 1], RecvFlags::DONTWAIT),
        Err(Errno::AGAIN | Errno::INTR)
    )
}

/// A disk that fills up leaves a file that ends with a whole record.
fn write_whole(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    let length = file.metadata()?.len();
    file.write_all(bytes).inspect_err(|_| drop(file.set_len(length)))
}
