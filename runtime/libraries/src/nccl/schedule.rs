//! One rank's part in each collective, as sends, receives and reductions.
//!
//! Data moves in pieces, so that one GPU's download overlaps another's upload. A rank sends each
//! piece before it waits for any, so no order of arrival can deadlock. An all-reduce is a
//! reduce-scatter and an all-gather, which gives every rank the same bits.

use std::rc::Rc;

use egpusim_cuda::{DevicePtr, Extent, Lane, Op};
use egpusim_spec::routines::nccl::{Combine, Number, Operator};
use egpusim_spec::routines::{Pointer, Routine};

use super::communicator::{Communicator, SCRATCH_BYTES};
use super::group::Task;
use super::{Result, Status, insist};

const MOST_PIECE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pattern {
    AllReduce,
    Reduce,
    ReduceScatter,
    Broadcast,
    AllGather,
    AllToAll,
    Gather,
    Scatter,
    Send,
    Receive,
}

impl Pattern {
    /// How many blocks a rank's input and output are.
    pub fn blocks(self, ranks: u64, is_root: bool) -> [u64; 2] {
        let root = u64::from(is_root);
        match self {
            Self::AllReduce | Self::Send | Self::Receive => [1, 1],
            Self::Reduce => [1, root],
            Self::ReduceScatter => [ranks, 1],
            Self::Broadcast => [root, 1],
            Self::AllGather => [1, ranks],
            Self::AllToAll => [ranks, ranks],
            Self::Gather => [1, ranks * root],
            Self::Scatter => [ranks * root, 1],
        }
    }
}

/// What a call asks for.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub pattern: Pattern,
    pub from: DevicePtr,
    pub to: DevicePtr,
    /// The elements in a block.
    pub count: u64,
    pub number: Number,
    pub operator: Operator,
    /// Or the peer.
    pub root: usize,
}

/// Bytes of memory.
#[derive(Clone, Copy)]
struct Span {
    start: u64,
    bytes: u64,
}

impl Span {
    /// One of the parts of `size` that this divides into. Those at the end may be short or empty.
    fn part(self, index: usize, size: u64) -> Self {
        let skipped = (index as u64 * size).min(self.bytes);
        Self { start: self.start + skipped, bytes: size.min(self.bytes - skipped) }
    }
}

/// What one piece of a task's blocks comes to.
struct Step<'a> {
    communicator: &'a Communicator,
    work: Work,
    piece: usize,
    piece_bytes: u64,
    ops: &'a mut Vec<Op>,
}

/// All the work of one GPU's tasks. Sends come first and receives last, whatever their order.
pub(super) fn plan(tasks: &[Task]) -> Result<Op> {
    let is_local = |task: &&Task| {
        matches!(task.work.pattern, Pattern::Send | Pattern::Receive)
            && task.work.root == task.communicator.rank
    };
    let (local, mut shared): (Vec<_>, Vec<_>) = tasks.iter().partition(is_local);
    let mut ops = local_copies(local)?;
    shared.sort_by_key(|task| match task.work.pattern {
        Pattern::Send => 0,
        Pattern::Receive => 2,
        _ => 1,
    });
    for &Task { ref communicator, work, .. } in shared {
        let ranks = communicator.ranks as u64;
        let piece_bytes = MOST_PIECE_BYTES.min(SCRATCH_BYTES / ranks.next_power_of_two());
        for piece in 0..block_bytes(work, ranks).div_ceil(piece_bytes) as usize {
            Step { communicator, work, piece, piece_bytes, ops: &mut ops }.plan()?;
        }
    }
    ops.extend(tasks.iter().map(|task| task.communicator.exchange.drain(task.communicator.rank)));
    Ok(Op::sequence(ops))
}

/// Pairs what a rank sends to itself with what it receives from itself.
fn local_copies(tasks: Vec<&Task>) -> Result<Vec<Op>> {
    let (sends, mut receives): (Vec<_>, Vec<_>) =
        tasks.into_iter().partition(|task| task.work.pattern == Pattern::Send);
    let unmatched = |is_matched| {
        insist(
            is_matched,
            Status::InvalidUsage,
            "a rank's sends to itself and receives do not match",
        )
    };
    let mut ops = Vec::new();
    for Task { communicator, work, .. } in sends {
        let is_own = |task: &mut &Task| Rc::ptr_eq(&task.communicator, communicator);
        let receive = receives.extract_if(.., is_own).next().map(|task| task.work);
        let bytes = block_bytes(*work, 1);
        unmatched(receive.is_some_and(|receive| block_bytes(receive, 1) == bytes))?;
        let (to, from) = (receive.unwrap_or(*work).to.into(), work.from.into());
        ops.push(Op::copy(&communicator.context, to, from, Extent::line(bytes))?);
    }
    unmatched(receives.is_empty()).map(|()| ops)
}

/// An all-reduce has a block for each rank, cut from its one buffer.
fn block_bytes(work: Work, ranks: u64) -> u64 {
    let parts = if work.pattern == Pattern::AllReduce { ranks } else { 1 };
    work.count.div_ceil(parts) * work.number.bytes()
}

impl Step<'_> {
    fn plan(&mut self) -> Result {
        let (work, &Communicator { rank, ranks, .. }) = (self.work, self.communicator);
        let (root, is_root) = (work.root, work.root == rank);
        let [inputs, outputs] = work.pattern.blocks(ranks as u64, is_root);
        let (piece, piece_bytes) = (self.piece, self.piece_bytes);
        let block = |DevicePtr(start), blocks: u64, index| {
            let whole = Span { start, bytes: blocks * work.count * work.number.bytes() };
            whole.part(index, block_bytes(work, ranks as u64)).part(piece, piece_bytes)
        };
        let from = |index| block(work.from, inputs, index);
        let to = |index| block(work.to, outputs, index);
        match work.pattern {
            Pattern::Send => self.send(vec![root], from(0)),
            Pattern::Receive => self.receive(root, to(0)),
            Pattern::Reduce | Pattern::Gather if !is_root => self.send(vec![root], from(0)),
            Pattern::Broadcast | Pattern::Scatter if !is_root => self.receive(root, to(0)),
            Pattern::Reduce => self.reduce(from(0), to(0)),
            Pattern::Gather => self.collect(from(0), to)?,
            Pattern::Broadcast => {
                self.send(self.others().collect(), from(0));
                self.copy(from(0), to(0))?;
            }
            Pattern::Scatter => {
                self.deal(from);
                self.copy(from(rank), to(0))?;
            }
            Pattern::AllGather => {
                self.send(self.others().collect(), from(0));
                self.collect(from(0), to)?;
            }
            Pattern::AllToAll => {
                self.deal(from);
                self.collect(from(rank), to)?;
            }
            Pattern::ReduceScatter => {
                self.deal(from);
                self.reduce(from(rank), to(0));
            }
            Pattern::AllReduce => {
                self.deal(from);
                self.reduce(from(rank), to(rank));
                self.send(self.others().collect(), to(rank));
                self.collect(to(rank), to)?;
            }
        }
        Ok(())
    }

    fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let &Communicator { rank, ranks, .. } = self.communicator;
        (1..ranks).map(move |distance| (rank + distance) % ranks)
    }

    fn lane(&self) -> Lane {
        Lane(matches!(self.work.pattern, Pattern::Send | Pattern::Receive).into())
    }

    fn send(&mut self, peers: Vec<usize>, Span { start, bytes }: Span) {
        let Communicator { exchange, rank, .. } = self.communicator;
        if bytes > 0 && !peers.is_empty() {
            self.ops.push(exchange.send(*rank, peers, self.lane(), DevicePtr(start), bytes));
        }
    }

    fn receive(&mut self, peer: usize, Span { start, bytes }: Span) {
        let Communicator { exchange, rank, .. } = self.communicator;
        if bytes > 0 {
            self.ops.push(exchange.receive(*rank, peer, self.lane(), DevicePtr(start), bytes));
        }
    }

    fn copy(&mut self, from: Span, to: Span) -> Result {
        if from.start != to.start {
            let [to_rows, from_rows] = [to, from].map(|span| DevicePtr(span.start).into());
            let extent = Extent::line(from.bytes);
            self.ops.push(Op::copy(&self.communicator.context, to_rows, from_rows, extent)?);
        }
        Ok(())
    }

    /// Sends each other rank its own block.
    fn deal(&mut self, block: impl Fn(usize) -> Span) {
        for peer in self.others() {
            self.send(vec![peer], block(peer));
        }
    }

    /// Fills each rank's block with what that rank has.
    fn collect(&mut self, own: Span, block: impl Fn(usize) -> Span) -> Result {
        for peer in self.others() {
            self.receive(peer, block(peer));
        }
        self.copy(own, block(self.communicator.rank))
    }

    /// Reduces what each rank has, in the order of the ranks.
    fn reduce(&mut self, own: Span, to: Span) {
        let &Communicator { rank, ranks, scratch, .. } = self.communicator;
        let piece_bytes = self.piece_bytes;
        let slot = |peer: usize| {
            if peer == rank {
                own
            } else {
                Span { start: scratch.0 + peer as u64 * piece_bytes, ..own }
            }
        };
        for peer in self.others() {
            self.receive(peer, slot(peer));
        }
        let Work { number, operator, .. } = self.work;
        let from = (0..ranks).map(|peer| Pointer(slot(peer).start)).collect();
        let len = (own.bytes / number.bytes()) as u32;
        let combine = Combine { number, operator, len, from, to: Pointer(to.start) };
        self.ops.push(Op::routine(Routine::Combine(combine).encode()));
    }
}
