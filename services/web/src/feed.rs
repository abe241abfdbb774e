//! The live feed: an actor that sends each open page the fabric's whole changing state, so that a
//! page which misses a frame has lost nothing.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};
use actix_web::body::{BodySize, MessageBody};
use actix_web::web::Bytes;
use serde_json::{Value, json};
use softib_observer::{Account, Meter, Observer, Path, QueuePair};
use softib_runtime::Record;
use tokio::sync::mpsc::{self, error::TrySendError};

const FRAME_INTERVAL: Duration = Duration::from_millis(500);
const MOST_QUEUE_PAIRS: usize = 2000;
const MOST_EXPLANATIONS: usize = 50;

pub(crate) struct Feed {
    observer: Arc<Observer>,
    meter: Meter,
    subscribers: Vec<mpsc::Sender<Bytes>>,
    /// By sequence number, the path that an explanation's queue pair had when it was first seen.
    paths: HashMap<u64, Option<Path>>,
    /// Those of the last frame. A program often ends at its first failure, before the next frame.
    earlier_queue_pairs: Vec<QueuePair>,
}

impl Feed {
    pub(crate) fn new(observer: Arc<Observer>) -> Self {
        Self {
            meter: Meter::start(&observer),
            observer,
            subscribers: Vec::new(),
            paths: HashMap::new(),
            earlier_queue_pairs: Vec::new(),
        }
    }

    fn broadcast(&mut self) {
        if self.subscribers.is_empty() {
            return;
        }
        let frame = Bytes::from(format!("data: {}\n\n", self.frame()));
        self.subscribers
            .retain(|page| !matches!(page.try_send(frame.clone()), Err(TrySendError::Closed(_))));
    }

    fn frame(&mut self) -> Value {
        let observer = self.observer.clone();
        let queue_pairs = observer.queue_pairs(MOST_QUEUE_PAIRS).unwrap_or_default();
        let traffic = self.meter.read(&observer);
        let mut shape = DefaultHasher::new();
        (observer.nodes(), observer.links()).hash(&mut shape);
        let frame = json!({
            "shape": shape.finish().to_string(),
            "status": observer.location.status().ok(),
            "inactive": observer.inactive_links(),
            "traffic": traffic.iter().map(|it| (it.link, it.bytes_per_second)).collect::<Vec<_>>(),
            "explanations": self.explanations(&queue_pairs),
            "more_queue_pairs": queue_pairs.len() == MOST_QUEUE_PAIRS,
            "queue_pairs": queue_pairs,
        });
        self.earlier_queue_pairs = queue_pairs;
        frame
    }

    /// The newest first.
    fn explanations(&mut self, queue_pairs: &[QueuePair]) -> Vec<Value> {
        let mut known = std::mem::take(&mut self.paths);
        let records = self.observer.logbook.records();
        let describe = |record: &Record| {
            let path = known.remove(&record.sequence).unwrap_or_else(|| {
                let among = |queue_pairs: &[QueuePair]| path(&self.observer, record, queue_pairs);
                among(queue_pairs).or_else(|| among(&self.earlier_queue_pairs))
            });
            let mut account = json!(Account::new(record, &self.observer.hosts));
            account["path"] = json!(path);
            self.paths.insert(record.sequence, path);
            account
        };
        records.iter().rev().take(MOST_EXPLANATIONS).map(describe).collect()
    }
}

fn path(observer: &Observer, record: &Record, queue_pairs: &[QueuePair]) -> Option<Path> {
    let (host, number) =
        (observer.hosts.get(record.explanation.host?)?, record.explanation.queue_pair?);
    let queue_pair = queue_pairs.iter().find(|it| it.number == number.0 && it.host == host.name)?;
    Some(queue_pair.peer.as_ref()?.path.clone())
}

impl Actor for Feed {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(FRAME_INTERVAL, |feed, _| feed.broadcast());
    }
}

struct Subscribe(mpsc::Sender<Bytes>);

impl Message for Subscribe {
    type Result = ();
}

impl Handler<Subscribe> for Feed {
    type Result = ();

    fn handle(&mut self, Subscribe(page): Subscribe, _: &mut Context<Self>) {
        if self.subscribers.is_empty() {
            self.meter = Meter::start(&self.observer);
            self.earlier_queue_pairs.clear();
        }
        self.subscribers.push(page);
    }
}

/// One page's frames, as the body of a response. A slow page skips frames.
pub(crate) struct Subscription(mpsc::Receiver<Bytes>);

impl Subscription {
    pub(crate) fn to(feed: &Addr<Feed>) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        feed.do_send(Subscribe(sender));
        Self(receiver)
    }
}

impl MessageBody for Subscription {
    type Error = Infallible;

    fn size(&self) -> BodySize {
        BodySize::Stream
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
    ) -> Poll<Option<Result<Bytes, Infallible>>> {
        self.0.poll_recv(context).map(|frame| frame.map(Ok))
    }
}
