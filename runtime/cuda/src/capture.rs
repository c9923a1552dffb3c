//! Stream capture: work that is given to a stream goes into a graph instead.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use crate::stream::StreamKind;
use crate::{Code, Context, Error, Graph, NodeId, Result, Step, Stream};

/// One capture, shared by the streams that have joined it.
pub(crate) struct Capture {
    id: u64,
    graph: Graph,
    is_invalid: Cell<bool>,
    is_over: Cell<bool>,
    /// The streams, starting with the one that began it.
    streams: RefCell<Vec<Stream>>,
}

/// A place in a capture: what the next node there would depend on.
#[derive(Clone)]
pub(crate) struct Frontier {
    capture: Rc<Capture>,
    nodes: BTreeSet<NodeId>,
}

/// What `cudaStreamGetCaptureInfo` tells of a capturing stream.
pub struct CaptureInfo {
    /// Unique in the process.
    pub id: u64,
    /// Whether a forbidden call has spoilt it.
    pub is_invalid: bool,
    /// The graph so far.
    pub graph: Graph,
    /// What the stream's next node will depend on.
    pub dependencies: Vec<NodeId>,
}

impl Frontier {
    pub fn is_live(&self) -> bool {
        !self.capture.is_over.get()
    }

    /// Spoils the capture, and gives the error for the call that did.
    pub fn invalidate(&self, code: Code) -> Error {
        self.capture.is_invalid.set(true);
        code.into()
    }

    fn check(&self) -> Result {
        if self.capture.is_invalid.get() {
            Err(Code::StreamCaptureInvalidated.into())
        } else {
            Ok(())
        }
    }
}

impl Stream {
    /// Whether its work goes into a graph.
    pub fn is_capturing(&self) -> bool {
        self.0.frontier.borrow().is_some()
    }

    /// Where its capture stands.
    pub fn capture_info(&self) -> Option<CaptureInfo> {
        self.frontier().map(|Frontier { capture, nodes }| CaptureInfo {
            id: capture.id,
            is_invalid: capture.is_invalid.get(),
            graph: capture.graph.clone(),
            dependencies: nodes.into_iter().collect(),
        })
    }

    /// Says what its next node will depend on.
    pub fn set_capture_dependencies(&self, nodes: &[NodeId]) -> Result {
        let mut frontier = self.0.frontier.borrow_mut();
        frontier.as_mut().ok_or(Code::IllegalState)?.nodes = nodes.iter().copied().collect();
        Ok(())
    }

    /// Spoils the capture that it is in, and gives the error for the call that did.
    pub fn spoil_capture(&self, code: Code) -> Error {
        self.frontier().map_or(code.into(), |place| place.invalidate(code))
    }

    pub(crate) fn frontier(&self) -> Option<Frontier> {
        self.0.frontier.borrow().clone()
    }

    /// Adds a node to the capture that the stream is in.
    pub fn capture(&self, step: Step) -> Result {
        let frontier = self.frontier().ok_or(Code::IllegalState)?;
        frontier.check()?;
        let node = frontier.capture.graph.add(step, &Vec::from_iter(frontier.nodes))?;
        self.set_capture_dependencies(&[node])
    }
}

/// A context's streams that are capturing, and some that were.
#[derive(Default)]
pub struct Captures(RefCell<Vec<Stream>>);

impl Captures {
    /// From now on, the stream's work goes into `graph`.
    pub async fn begin(&self, context: &Context, stream: &Stream, graph: Graph) -> Result {
        context.call().await?;
        if stream.0.kind == StreamKind::Legacy {
            return Err(Code::StreamCaptureUnsupported.into());
        }
        if stream.is_capturing() {
            return Err(Code::IllegalState.because("the stream is capturing already"));
        }
        let capture = Rc::new(Capture {
            id: context.runtime().next_id(),
            graph,
            is_invalid: Cell::new(false),
            is_over: Cell::new(false),
            streams: RefCell::default(),
        });
        self.join(stream, Frontier { capture, nodes: BTreeSet::new() })
    }

    /// Ends the capture that began on `stream`, for every stream in it, and gives its graph.
    pub async fn end(&self, context: &Context, stream: &Stream) -> Result<Graph> {
        context.call().await?;
        let frontier = stream.frontier().ok_or(Code::IllegalState)?;
        let capture = &frontier.capture;
        if capture.streams.borrow().first() != Some(stream) {
            return Err(frontier.invalidate(Code::StreamCaptureUnmatched));
        }
        capture.is_over.set(true);
        let streams = capture.streams.take();
        let ends: Vec<_> = streams.iter().filter_map(|member| member.0.frontier.take()).collect();
        frontier.check()?;
        let followed = capture.graph.edges().into_iter().map(|(from, _)| from);
        let joined: BTreeSet<_> = followed.chain(frontier.nodes.iter().copied()).collect();
        if !ends.iter().all(|end| end.nodes.is_subset(&joined)) {
            return Err(Code::StreamCaptureUnjoined.into());
        }
        Ok(capture.graph.clone())
    }

    /// Whether work on `stream` would have to wait for a stream that is capturing.
    pub fn would_hold_up(&self, stream: &Stream) -> bool {
        let capturing = self.0.borrow();
        capturing.iter().any(|other| other.is_capturing() && stream.is_tied_to(other))
    }

    /// Makes a stream's later work depend on a place in a capture, which it joins.
    pub(crate) fn join(&self, stream: &Stream, mut place: Frontier) -> Result {
        place.check()?;
        match stream.frontier() {
            Some(own) if Rc::ptr_eq(&own.capture, &place.capture) => place.nodes.extend(own.nodes),
            Some(own) => {
                place.invalidate(Code::StreamCaptureMerge);
                return Err(own.invalidate(Code::StreamCaptureMerge));
            }
            None if stream.0.kind == StreamKind::Legacy => {
                return Err(place.invalidate(Code::StreamCaptureImplicit));
            }
            None => {
                place.capture.streams.borrow_mut().push(stream.clone());
                let mut capturing = self.0.borrow_mut();
                capturing.retain(Stream::is_capturing);
                capturing.push(stream.clone());
            }
        }
        stream.0.frontier.replace(Some(place));
        Ok(())
    }

    /// Refuses a call that waits for `stream`, or for every stream, while that is capturing.
    pub fn check_none_in(&self, stream: Option<&Stream>) -> Result {
        for other in self.0.borrow().iter() {
            let code = match stream {
                Some(stream) if stream.is_tied_to(other) => Code::StreamCaptureImplicit,
                Some(stream) if stream != other => continue,
                _ => Code::StreamCaptureUnsupported,
            };
            if let Some(frontier) = other.frontier() {
                return Err(frontier.invalidate(code));
            }
        }
        Ok(())
    }

    /// Ends them all, for a capture and its streams hold each other.
    pub(crate) fn clear(&self) {
        for stream in self.0.take() {
            stream.0.frontier.take();
        }
    }
}
