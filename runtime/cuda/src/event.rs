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

    pub(crate) fn point(&self) -> Option<Point> {
        self.latest.borrow().as_ref().map(|recording| recording.point.clone())
    }

    fn frontier(&self) -> Option<Frontier> {
        self.captured.borrow().clone().filter(Frontier::is_live)
    }

    /// Refuses, and spoils the capture, if it was last recorded in one.
    pub fn check_not_captured(&self) -> Result {
        self.frontier().map_or(Ok(()), |place| Err(place.invalidate(Code::CapturedEvent)))
    }

    fn recording(&self) -> Result<Recording> {
        self.check_not_captured()?;
        let recording = self.latest.borrow().clone().filter(|_| self.timed);
        recording.ok_or_else(|| Code::InvalidResourceHandle.because("the event has no time"))
    }

    pub(crate) async fn queue_record(&self, context: &Context, stream: &Stream) -> Result {
        self.captured.replace(stream.frontier());
        if stream.is_capturing() {
            return Ok(());
        }
        let gpu_time = Rc::new(Cell::default());
        let action = if self.timed { Action::Record(gpu_time.clone()) } else { Action::Nothing };
        let point = context.queue(stream, Op(action)).await?;
        self.latest.replace(Some(Recording { point, gpu_time }));
        Ok(())
    }

    pub(crate) async fn queue_wait(&self, context: &Context, stream: &Stream) -> Result {
        if let Some(place) = self.frontier() {
            return context.captures().join(stream, place);
        }
        if let Some(own) = stream.frontier().filter(|_| self.point().is_some()) {
            return Err(own.invalidate(Code::StreamCaptureIsolation));
        }
        if let Some(point) = self.point().filter(|point| point.outcome() != Some(Ok(()))) {
            context.queue(stream, Op(Action::Wait(point))).await?;
        }
        Ok(())
    }

    /// The GPU's time from this finished event to another, or zero if `end` came first.
    pub(crate) fn time_until(&self, end: &Self) -> Result<Duration> {
        let (start, end) = (self.recording()?, end.recording()?);
        start.point.outcome().ok_or(Code::NotReady)??;
        end.point.outcome().ok_or(Code::NotReady)??;
        Ok(end.gpu_time.get().saturating_sub(start.gpu_time.get()))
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
