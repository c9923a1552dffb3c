//! Events: points in a stream, timed on the GPU's clock.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use crate::op::Action;
use crate::{Code, Context, Op, Point, Result, Stream};

/// A mark that can be put in a stream, again and again. Clones share it.
#[derive(Clone)]
pub struct Event {
    timed: bool,
    latest: Rc<RefCell<Option<Recording>>>,
}

#[derive(Clone)]
struct Recording {
    point: Point,
    gpu_time: Rc<Cell<Duration>>,
}

impl Event {
    /// An event that notes the GPU's clock.
    pub fn new() -> Self {
        Self { timed: true, latest: Rc::default() }
    }

    /// An event that only orders work.
    pub fn untimed() -> Self {
        Self { timed: false, latest: Rc::default() }
    }

    fn point(&self) -> Option<Point> {
        self.latest.borrow().as_ref().map(|recording| recording.point.clone())
    }

    fn recording(&self) -> Result<Recording> {
        let recording = self.latest.borrow().clone().filter(|_| self.timed);
        recording.ok_or_else(|| Code::InvalidResourceHandle.because("the event has no time"))
    }
}

impl Default for Event {
    fn default() -> Self {
        Self::new()
    }
}

impl Context {
    /// Puts the event after the stream's work so far.
    pub async fn record(&self, stream: &Stream, event: &Event) -> Result<()> {
        self.call().await?;
        let gpu_time = Rc::new(Cell::default());
        let action = if event.timed { Action::Record(gpu_time.clone()) } else { Action::Nothing };
        let point = self.queue(stream, Op(action)).await?;
        event.latest.replace(Some(Recording { point, gpu_time }));
        Ok(())
    }

    /// Makes the stream's later work wait for the event as it was last recorded, in any context.
    pub async fn wait_event(&self, stream: &Stream, event: &Event) -> Result<()> {
        self.call().await?;
        if let Some(point) = event.point().filter(|point| point.outcome() != Some(Ok(()))) {
            self.queue(stream, Op(Action::Wait(point))).await?;
        }
        Ok(())
    }

    /// Whether the work before the event is done. It is, for an event that was never recorded.
    pub async fn query_event(&self, event: &Event) -> Result<bool> {
        self.call().await?;
        event.point().map_or(Ok(true), |point| Ok(point.outcome().transpose()?.is_some()))
    }

    /// Waits for the work before the event.
    pub async fn synchronize_event(&self, event: &Event) -> Result<()> {
        self.call().await?;
        match event.point() {
            Some(point) => self.wait(&point).await,
            None => Ok(()),
        }
    }

    /// The GPU's time from one finished event to another, or zero if `end` came first.
    pub async fn elapsed(&self, start: &Event, end: &Event) -> Result<Duration> {
        self.call().await?;
        let (start, end) = (start.recording()?, end.recording()?);
        start.point.outcome().ok_or(Code::NotReady)??;
        end.point.outcome().ok_or(Code::NotReady)??;
        Ok(end.gpu_time.get().saturating_sub(start.gpu_time.get()))
    }
}
