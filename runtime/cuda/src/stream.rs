//! Streams: queues of work that runs in order.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::rc::Rc;

use crate::capture::Frontier;
use crate::op::Action;
use crate::{Error, Result};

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
    pub context_id: u64,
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

    pub(crate) fn push(&self, action: Action) {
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
    pub fn outcome(&self) -> Option<Result> {
        if self.stream.0.finished.get() >= self.position {
            return Some(Ok(()));
        }
        self.stream.0.error.borrow().clone().map(Err)
    }
}
