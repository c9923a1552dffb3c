//! Events: points in a stream, timed on the GPU's clock.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use crate::capture::Frontier;
use crate::op::Action;
use crate::{Code, Context, Op, Point, Result, Stream};

/// A mark that can be put in a stream, again and again. Clones share it.
#[derive(Clone)]
pub struct Event {
    timed: bool,
    latest: Rc<RefCell<Option<Recording>>>,
    /// Where it was last recorded, if that was in a capture.
    captured: Rc<RefCell<Option<Frontier>>>,
}

#[derive(Clone)]
struct Recording {
    point: Point,
    gpu_time: Rc<Cell<Duration>>,
}

impl Event {
    /// An event that notes the GPU's clock.
    pub fn new() -> Self {
        Self { timed: true, latest: Rc::default(), captured: Rc::default() }
    }

    /// An event that only orders work.
    pub fn untimed() -> Self {
        Self { timed: false, latest: Rc::default(), captured: Rc::default() }
    }

    fn point(&self) -> Option<Point> {
        self.latest.borrow().as_ref().map(|recording| recording.point.clone())
    }

    fn frontier(&self) -> Option<Frontier> {
        self.captured.borrow().clone().filter(Frontier::is_live)
    }

    /// Refuses, and spoils the capture, if it was last recorded in one.
    pub fn check_not_captured(&self) -> Result<()> {
        self.frontier().map_or(Ok(()), |place| Err(place.invalidate(Code::CapturedEvent)))
    }

    fn recording(&self) -> Result<Recording> {
        self.check_not_captured()?;
        let recording = self.latest.borrow().clone().filter(|_| self.timed);
        recording.ok_or_else(|| Code::InvalidResourceHandle.because("the event has no time"))
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.latest, &other.latest)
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
        self.queue_record(stream, event).await
    }

    /// Puts the event after the work so far of every stream.
    pub async fn record_all(&self, event: &Event) -> Result<()> {
        let stream = self.create_stream().await?;
        self.check_not_capturing(None)?;
        let waits = self.tails().into_iter().map(|tail| Op(Action::Wait(tail)));
        self.queue(&stream, Op::sequence(waits)).await?;
        self.queue_record(&stream, event).await
    }

    pub(crate) async fn queue_record(&self, stream: &Stream, event: &Event) -> Result<()> {
        event.captured.replace(stream.frontier());
        if stream.is_capturing() {
            return Ok(());
        }
        let gpu_time = Rc::new(Cell::default());
        let action = if event.timed { Action::Record(gpu_time.clone()) } else { Action::Nothing };
        let point = self.queue(stream, Op(action)).await?;
        event.latest.replace(Some(Recording { point, gpu_time }));
        Ok(())
    }

    /// Makes the stream's later work wait for the event as it was last recorded, in any context.
    pub async fn wait_event(&self, stream: &Stream, event: &Event) -> Result<()> {
        self.call().await?;
        self.queue_wait(stream, event).await
    }

    pub(crate) async fn queue_wait(&self, stream: &Stream, event: &Event) -> Result<()> {
        if let Some(place) = event.frontier() {
            return self.join_capture(stream, place);
        }
        if let Some(own) = stream.frontier().filter(|_| event.point().is_some()) {
            return Err(own.invalidate(Code::StreamCaptureIsolation));
        }
        if let Some(point) = event.point().filter(|point| point.outcome() != Some(Ok(()))) {
            self.queue(stream, Op(Action::Wait(point))).await?;
        }
        Ok(())
    }

    /// Whether the work before the event is done. It is, for an event that was never recorded.
    pub async fn query_event(&self, event: &Event) -> Result<bool> {
        self.call().await?;
        event.check_not_captured()?;
        event.point().map_or(Ok(true), |point| Ok(point.outcome().transpose()?.is_some()))
    }

    /// Waits for the work before the event.
    pub async fn synchronize_event(&self, event: &Event) -> Result<()> {
        self.call().await?;
        event.check_not_captured()?;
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
        self.log_timing();
        Ok(end.gpu_time.get().saturating_sub(start.gpu_time.get()))
    }
}
