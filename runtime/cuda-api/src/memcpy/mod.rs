//! Copies. Every form becomes a [`Copy`]; under unified addressing the pointers say which way it goes.
#![allow(unsafe_code, reason = "a copy borrows the caller's memory")]

mod batch;
mod calls;
pub mod descriptors;
pub mod symbol;

use egpusim_cuda::{Code, Context, Extent, Memory, Op, Result, Rows};
use egpusim_ffi::{Handle, Process, Void};
use egpusim_spec::host::HostPages;

use crate::nvidia::*;

/// An asynchronous upload of pageable memory returns at once up to this size, having staged the
/// bytes. A larger one waits, as it does when a real driver's staging buffers are full.
const MOST_STAGED_BYTES: u64 = 4 << 20;

/// A copy of up to three dimensions.
#[derive(Clone, Copy, Debug)]
pub struct Copy<'a> {
    /// Where the bytes go.
    pub to: Side<'a>,
    /// Where they come from.
    pub from: Side<'a>,
    /// One slice.
    pub extent: Extent,
    /// How many slices.
    pub depth: u64,
}

/// One end of a [`Copy`].
#[derive(Clone, Copy, Debug)]
pub struct Side<'a> {
    /// Its first byte.
    pub start: Void<'a>,
    /// From one row to the next.
    pub pitch: u64,
    /// From one slice to the next.
    pub slice_pitch: u64,
}

/// Refuses a number that is no `cudaMemcpyKind`.
pub fn check_kind(kind: u32) -> Result {
    if kind <= cudaMemcpyDefault { Ok(()) } else { Err(Code::InvalidMemcpyDirection.into()) }
}

impl<'a> Side<'a> {
    pub(crate) fn flat(start: Void<'a>, pitch: u64) -> Self {
        Self { start, pitch, slice_pitch: 0 }
    }

    fn slice(self, process: &Process, index: u64, extent: Extent) -> Result<Rows> {
        if extent.rows > 1 && self.pitch < extent.width {
            return Err(Code::InvalidPitchValue.into());
        }
        let span = extent.span(self.pitch).ok_or(Code::InvalidValue)?;
        let offset = index.checked_mul(self.slice_pitch).ok_or(Code::InvalidValue)?;
        // SAFETY: a call waits for its copy of the caller's pages, or stages them first. A graph
        // holds them longer, but CUDA has the program keep what a graph copies.
        let start = unsafe { process.memory_at(self.start.offset(offset), span) }?;
        Ok(Rows { start, pitch: self.pitch })
    }
}

impl<'a> Copy<'a> {
    /// A copy of contiguous bytes.
    pub fn line(to: Void<'a>, from: Void<'a>, bytes: u64) -> Self {
        let (to, from) = (Side::flat(to, bytes), Side::flat(from, bytes));
        Self { to, from, extent: Extent::line(bytes), depth: 1 }
    }

    /// Refuses a `cudaMemcpyKind` that says "device" of memory that the device cannot reach.
    pub fn of_kind(self, process: &Process, kind: u32) -> Result<Self> {
        if self.is_empty() {
            return Ok(self);
        }
        check_kind(kind)?;
        let is_reached =
            |side: Side| side.start.is_cuda() || process.alias_of(*side.start, 0).is_some();
        let fits = match kind {
            cudaMemcpyHostToDevice => is_reached(self.to),
            cudaMemcpyDeviceToHost => is_reached(self.from),
            cudaMemcpyDeviceToDevice => is_reached(self.to) && is_reached(self.from),
            _ => true,
        };
        if !fits {
            return Err(Code::InvalidValue.because("the copy's kind does not fit its pointers"));
        }
        Ok(self)
    }

    pub(crate) fn rows(to: Side<'a>, from: Side<'a>, [width, rows]: [u64; 2]) -> Result<Self> {
        if width > to.pitch.min(from.pitch) && rows > 0 {
            return Err(if rows == 1 { Code::InvalidValue } else { Code::InvalidPitchValue }.into());
        }
        Ok(Self { to, from, extent: Extent { width, rows }, depth: 1 })
    }

    /// The work for a graph, which reads and writes the caller's memory each time that it runs.
    pub fn op(&self, process: &Process, context: &Context) -> Result<Op> {
        let (extent, slices) = self.slices(process)?;
        Ok(op_for(context, extent, slices)?.with_note(self.note()))
    }

    /// The `cudaMemcpyKind` that fits its pointers.
    pub(crate) fn kind(&self, process: &Process) -> u32 {
        let is_on_device =
            |side: Side| side.start.is_cuda() && !process.is_host_memory(side.start.on_device());
        u32::from(is_on_device(self.to)) * cudaMemcpyHostToDevice
            + u32::from(is_on_device(self.from)) * cudaMemcpyDeviceToHost
    }

    /// Makes the copy, as a call with `Async` in its name does if there is a stream.
    pub async fn run(&self, process: &Process, queue: Option<Handle>) -> Result {
        let (context, stream) = process.stream(queue.unwrap_or_default()).await?;
        if self.is_empty() {
            return Ok(());
        }
        context.status()?;
        let (extent, mut slices) = self.slices(process)?;
        let is_on_host = |rows: &Rows| match rows.start {
            Memory::At(address) => process.is_host_memory(address),
            Memory::Pageable(..) => true,
        };
        let mut waits = false;
        for (to, from) in &mut slices {
            waits |= match queue {
                None => is_on_host(to) || is_on_host(from),
                Some(_) if stream.is_capturing() => false,
                Some(_) => !is_lent(to, false) || !is_lent(from, !is_on_host(to)),
            };
        }
        if waits && stream.is_capturing() {
            // This fails as the copy must, and ends the capture.
            return context.synchronize_stream(&stream).await;
        }
        let op = op_for(&context, extent, slices)?.with_note(self.note());
        let done = context.enqueue(&stream, op).await?;
        if waits { context.wait(&done).await } else { Ok(()) }
    }

    /// What a graph's node remembers, to be shown to the program again.
    fn note(&self) -> Copy<'static> {
        let keep = |Side { start, pitch, slice_pitch }| Side {
            // SAFETY: a note's pointers are never followed.
            start: unsafe { Void::keep(start) },
            pitch,
            slice_pitch,
        };
        Copy { to: keep(self.to), from: keep(self.from), extent: self.extent, depth: self.depth }
    }

    fn is_empty(&self) -> bool {
        self.extent.is_empty() || self.depth == 0
    }

    /// Both ends of each slice. Slices that follow on from each other count as one.
    fn slices(&self, process: &Process) -> Result<(Extent, Vec<(Rows, Rows)>)> {
        let Self { to, from, mut extent, mut depth } = *self;
        let is_dense = |side: Side| side.pitch.checked_mul(extent.rows) == Some(side.slice_pitch);
        if self.is_empty() {
            depth = 0;
        } else if is_dense(to) && is_dense(from) {
            (extent.rows, depth) = (extent.rows.checked_mul(depth).ok_or(Code::InvalidValue)?, 1);
        }
        let slice = |i| Ok((to.slice(process, i, extent)?, from.slice(process, i, extent)?));
        Ok((extent, (0..depth).map(slice).collect::<Result<_>>()?))
    }
}

fn op_for(context: &Context, extent: Extent, slices: Vec<(Rows, Rows)>) -> Result<Op> {
    let ops = slices.into_iter().map(|(to, from)| Op::copy(context, to, from, extent));
    let mut ops: Vec<_> = ops.collect::<Result<_>>()?;
    Ok(if ops.len() == 1 { ops.remove(0) } else { Op::sequence(ops) })
}

/// Whether `rows` can be used after the call has returned, if need be by staging a copy of them.
fn is_lent(rows: &mut Rows, may_stage: bool) -> bool {
    match &mut rows.start {
        Memory::At(_) => true,
        Memory::Pageable(pages, _) if may_stage && pages.len() as u64 <= MOST_STAGED_BYTES => {
            let staged = pages.bytes().to_vec();
            *pages = HostPages::new(staged);
            true
        }
        Memory::Pageable(..) => false,
    }
}
