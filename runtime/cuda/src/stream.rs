//! Streams: queues of work that runs in order, and the legacy default stream's rules.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::rc::Rc;

use crate::capture::Frontier;
use crate::op::Action;
use crate::{Code, Context, Error, Op, Result};

/// A call that finds this much work queued waits for room, as on a real GPU.
const QUEUE_LIMIT: usize = 1024;

/// A queue of work that runs in order. Clones share it.
#[derive(Clone)]
pub struct Stream(pub(crate) Rc<Queue>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StreamKind {
    /// The default stream: it waits for the blocking streams, and they for it.
    Legacy,
    Blocking,
    NonBlocking,
    /// The core's own. Its work is not the application's, and is not logged.
    Own,
}

pub(crate) struct Queue {
    context_id: u64,
    pub kind: StreamKind,
    priority: Cell<i32>,
    /// What is not finished, oldest first.
    pub actions: RefCell<VecDeque<Action>>,
    pub queued: Cell<u64>,
    pub finished: Cell<u64>,
    /// Why the rest will never finish.
    pub error: RefCell<Option<Error>>,
    /// Its place in the capture that it is in.
    pub frontier: RefCell<Option<Frontier>>,
}

/// The place in a stream at which everything queued before it has finished.
#[derive(Clone)]
pub struct Point {
    stream: Stream,
    position: u64,
}

impl Stream {
    /// From the most urgent to the default.
    pub const PRIORITIES: RangeInclusive<i32> = -5..=0;

    pub(crate) fn new(context_id: u64, kind: StreamKind) -> Self {
        Self(Rc::new(Queue {
            context_id,
            kind,
            priority: Cell::new(0),
            actions: RefCell::default(),
            queued: Cell::new(0),
            finished: Cell::new(0),
            error: RefCell::default(),
            frontier: RefCell::default(),
        }))
    }

    /// Kernels of streams with lower numbers get the GPU first.
    pub fn priority(&self) -> i32 {
        self.0.priority.get()
    }

    /// Sets the priority to the nearest of [`Self::PRIORITIES`].
    pub fn set_priority(&self, priority: i32) {
        self.0.priority.set(priority.clamp(*Self::PRIORITIES.start(), *Self::PRIORITIES.end()));
    }

    /// The place after all that has been queued so far.
    pub fn tail(&self) -> Point {
        Point { stream: self.clone(), position: self.0.queued.get() }
    }

    fn push(&self, action: Action) {
        self.0.actions.borrow_mut().push_back(action);
        self.0.queued.set(self.0.queued.get() + 1);
    }

    /// The callbacks that have yet to be called.
    pub(crate) fn callbacks(&self) -> Vec<Rc<dyn Any>> {
        let callback = |action: &Action| match action {
            Action::Callback(function) => Some(function.clone()),
            _ => None,
        };
        self.0.actions.borrow().iter().filter_map(callback).collect()
    }

    /// Whether the default stream's rules order this stream and `other`.
    pub(crate) fn is_tied_to(&self, other: &Self) -> bool {
        use StreamKind::{Blocking, Legacy};
        matches!((self.0.kind, other.0.kind), (Legacy, Blocking) | (Blocking, Legacy))
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Point {
    /// How the work before it ended, once it has.
    pub fn outcome(&self) -> Option<Result<()>> {
        if self.stream.0.finished.get() >= self.position {
            return Some(Ok(()));
        }
        self.stream.0.error.borrow().clone().map(Err)
    }
}

impl Context {
    /// The legacy default stream.
    pub fn default_stream(&self) -> Stream {
        self.0.default_stream.clone()
    }

    /// Makes a stream that does not wait for the default one.
    pub async fn create_stream(&self) -> Result<Stream> {
        self.call().await?;
        Ok(Stream::new(self.id(), StreamKind::NonBlocking))
    }

    /// Makes a stream that takes turns with the default one, as `cudaStreamCreate` does.
    pub async fn create_blocking_stream(&self) -> Result<Stream> {
        self.call().await?;
        Ok(Stream::new(self.id(), StreamKind::Blocking))
    }

    /// Queues work, and gives the point at which it is done.
    pub async fn enqueue(&self, stream: &Stream, op: Op) -> Result<Point> {
        self.call_taking(op.call_time()).await?;
        self.queue(stream, op).await
    }

    /// Waits for the work before `point`.
    pub async fn wait(&self, point: &Point) -> Result<()> {
        self.runtime().0.changed.until(|| point.outcome()).await
    }

    /// Whether all of a stream's work is done.
    pub async fn query_stream(&self, stream: &Stream) -> Result<bool> {
        self.call().await?;
        self.check_not_capturing(Some(stream))?;
        let outcomes: Vec<_> = self.tails_before(stream).iter().map(Point::outcome).collect();
        outcomes
            .into_iter()
            .try_fold(true, |done, outcome| Ok(outcome.transpose()?.is_some() && done))
    }

    /// Waits for a stream's work.
    pub async fn synchronize_stream(&self, stream: &Stream) -> Result<()> {
        self.call_that_waits().await?;
        self.check_not_capturing(Some(stream))?;
        self.wait_for_all(self.tails_before(stream)).await
    }

    /// Waits for the work of every stream.
    pub async fn synchronize(&self) -> Result<()> {
        self.call_that_waits().await?;
        self.check_not_capturing(None)?;
        self.until_idle().await
    }

    /// As [`Self::call`], but a failure is given only once the callbacks have been told of it.
    async fn call_that_waits(&self) -> Result<()> {
        let status = self.call().await;
        if status.is_err() {
            let are_told =
                || self.0.busy_streams.borrow().iter().all(|it| it.callbacks().is_empty());
            self.runtime().0.changed.until(|| are_told().then_some(())).await;
        }
        status
    }

    pub(crate) async fn until_idle(&self) -> Result<()> {
        self.wait_for_all(self.tails()).await
    }

    /// The places after all of its unfinished work.
    pub(crate) fn tails(&self) -> Vec<Point> {
        self.0.busy_streams.borrow().iter().map(Stream::tail).collect()
    }

    async fn wait_for_all(&self, points: Vec<Point>) -> Result<()> {
        for point in points {
            self.wait(&point).await?;
        }
        self.status()
    }

    /// Queues work as part of a call whose time is already spent.
    pub(crate) async fn queue(&self, stream: &Stream, op: Op) -> Result<Point> {
        if stream.0.context_id != self.id() {
            return Err(Code::InvalidResourceHandle.because("the stream is another context's"));
        }
        if stream.is_capturing() {
            return stream.capture(self.step(op)).map(|()| stream.tail());
        }
        self.check_not_capturing(Some(stream))?;
        if let Some(kernel) = op.kernel() {
            self.prepare_heap(kernel).await?;
        }
        let has_room = || (stream.0.actions.borrow().len() < QUEUE_LIMIT).then_some(());
        self.runtime().0.changed.until(has_room).await;
        self.push(stream, op)
    }

    /// Does the core's own work, which waits for no stream.
    pub(crate) async fn run_own(&self, op: Op) -> Result<()> {
        self.wait(&self.push(&self.0.own_stream, op)?).await
    }

    fn push(&self, stream: &Stream, op: Op) -> Result<Point> {
        self.status()?;
        let waits = self.tied_tails(stream).into_iter().map(Action::Wait);
        waits.chain(op.into_actions()).for_each(|action| stream.push(action));
        self.start_pump(stream);
        Ok(stream.tail())
    }

    /// What waiting for `stream` waits for.
    fn tails_before(&self, stream: &Stream) -> Vec<Point> {
        let is_legacy = stream.0.kind == StreamKind::Legacy;
        let mut tails = if is_legacy { self.tied_tails(stream) } else { Vec::new() };
        tails.push(stream.tail());
        tails
    }

    fn tied_tails(&self, stream: &Stream) -> Vec<Point> {
        let busy = self.0.busy_streams.borrow();
        busy.iter().filter(|other| stream.is_tied_to(other)).map(Stream::tail).collect()
    }
}
