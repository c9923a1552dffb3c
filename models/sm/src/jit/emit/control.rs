//! The skeleton of a compiled kernel: its basic blocks, and the way from each to the next.
//!
//! Lanes that must wait are noted in their call's window, under their block. When the running lanes
//! cannot simply jump, a chain of probes finds the lowest block that has any.

use egpusim_codegen::Width::{W32, W64};
use egpusim_codegen::{Address, Cond, Graph, Int, Label, Pinned, Program, Value};

use super::operands::Emitter;
use super::turns::{self, TurnEnds};
use super::{field, in_frame, in_seat, in_window, tensor};
use crate::interpreter::{WARP_FUEL, Window, toll};
use crate::ir::{BarrierOp, Instr, Kernel, LoopKind, Mma, Op, Ty};
use crate::jit::frame::{Link, Tables, waiting_offset};
use crate::jit::plan::Plan;
use crate::jit::shapes::Affine;

/// A longer table of branch targets is left to the interpreter.
const MOST_TARGETS: usize = 64;

pub struct Compiler<'a> {
    pub program: Program,
    pub kernel: &'a Kernel,
    pub plan: &'a Plan,
    /// Whether the code tells the timing model of every access.
    pub observes: bool,
    pub turns: TurnEnds,
    pub labels: Labels<'a>,
    /// See [`Compiled::checked_bytes`](crate::jit::Compiled::checked_bytes).
    pub lengths: Vec<u32>,
    subroutines: Vec<(Mma, Ty, Label)>,
}

/// The places that code can go to, for each basic block and for each function.
#[derive(Clone, Copy)]
pub struct Labels<'a> {
    pub kernel: &'a Kernel,
    plan: &'a Plan,
    pub starts: &'a [Label],
    /// Where the call that the block ends in comes back.
    pub returns: &'a [Label],
    /// Where lanes that wait there are looked for, and then those further on.
    probes: &'a [Label],
    pub prologues: &'a [Label],
    /// Where no lane of the call is left.
    pub epilogues: &'a [Label],
}

/// Gives the code, and how many bytes each site's check covers.
pub fn kernel(kernel: &Kernel, plan: &Plan, observes: bool) -> Option<(Vec<u8>, Vec<u32>)> {
    let mut program = Program::new(plan.target);
    let turns = turns::begin(&mut program, plan.host_flushes);
    let (blocks, functions) = (kernel.blocks.len(), kernel.functions.len());
    let mut labels = |count| Vec::from_iter((0..count).map(|_| program.label()));
    let [starts, mut returns, probes, prologues, mut epilogues] =
        [blocks, blocks, blocks, functions, functions].map(&mut labels);
    epilogues[functions - 1] = turns.exited;
    for block in
        (0..blocks).filter(|&block| !matches!(kernel.transfer(block as u32).op, Op::Call(_)))
    {
        returns[block] = starts[block];
    }
    let labels = Labels {
        kernel,
        plan,
        starts: &starts,
        returns: &returns,
        probes: &probes,
        prologues: &prologues,
        epilogues: &epilogues,
    };
    let lengths = vec![0; kernel.sites as usize];
    let mut compiler = Compiler {
        program,
        kernel,
        plan,
        observes,
        turns,
        labels,
        lengths,
        subroutines: Vec::new(),
    };
    let mut segments = 0..0;
    for (index, function) in kernel.functions.iter().enumerate() {
        let is_called = index + 1 < functions;
        is_called.then(|| compiler.prologue(index));
        for block in function.blocks.clone() {
            segments =
                segments.end..plan.segments.partition_point(|segment| segment.block <= block);
            compiler.block(block, segments.clone());
        }
        is_called.then(|| compiler.epilogue(index));
    }
    let Compiler { mut program, lengths, subroutines, .. } = compiler;
    for (mma, result, label) in subroutines {
        tensor::subroutine(&mut program, label, mma, result);
    }
    Some((program.finish(&[starts, returns].concat())?, lengths))
}

impl Labels<'_> {
    /// The word for the lanes that wait at a stop.
    pub fn waiting(self, g: &Graph, stop: u32) -> Address {
        let function = &self.kernel.functions[self.kernel.function_of(stop)];
        let index = self.plan.lanes.stops_in(function.blocks.start..stop).len();
        in_window(g, waiting_offset(Window::of(function), index) as i32)
    }

    pub fn add_waiting(self, g: &Graph, stop: u32, lanes: Value) {
        g.store(
            4,
            self.waiting(g, stop),
            g.int(Int::Or, W32, g.load(4, self.waiting(g, stop)), lanes),
        );
    }

    /// The code that looks for lanes that wait while `block` runs, or at `also`.
    pub fn search(self, block: u32, also: Option<u32>) -> Label {
        let lowest =
            self.plan.shapes.waiting[block as usize].first().copied().into_iter().chain(also).min();
        lowest.map_or(self.epilogues[self.kernel.function_of(block)], |stop| {
            self.probes[stop as usize]
        })
    }

    /// Whether the running lanes go straight from one block to another, with no others before them or beside them.
    fn is_direct(self, from: u32, to: u32) -> bool {
        self.plan.shapes.waiting[from as usize].first().is_none_or(|&lowest| lowest > to)
    }

    fn way(self, from: u32, side: usize, arms: [Label; 3]) -> Label {
        let to = self.kernel.blocks[from as usize].successors[side];
        if self.is_direct(from, to) { self.starts[to as usize] } else { arms[side] }
    }

    /// Sends all the running lanes from one block to another.
    fn jump(self, e: &Emitter, to: u32) {
        let (g, from) = (e.g, e.block);
        if self.plan.shapes.waiting[from as usize].first() == Some(&to) {
            g.set(Pinned::Mask, g.int(Int::Or, W32, e.mask(), g.load(4, self.waiting(g, to))));
            g.store(4, self.waiting(g, to), g.constant(0));
        } else if !self.is_direct(from, to) {
            self.add_waiting(g, to, e.mask());
            return g.jump(self.search(from, None));
        }
        g.jump(self.starts[to as usize]);
    }
}

/// Says where the running lanes go on, and ends the turn.
pub fn end_turn(e: &Emitter, next: u32, how: Label) {
    let g = e.g;
    g.store(4, in_seat!(g, block), g.constant(next.into()));
    g.store(4, in_seat!(g, mask), g.pinned(Pinned::Mask));
    g.jump(how);
}

impl Compiler<'_> {
    pub fn subroutine(&mut self, mma: Mma, result: Ty) -> Label {
        let known = self.subroutines.iter().find(|known| (known.0, known.1) == (mma, result));
        known.map(|known| known.2).unwrap_or_else(|| {
            self.subroutines.push((mma, result, self.program.label()));
            self.subroutines[self.subroutines.len() - 1].2
        })
    }

    /// Appends a graph with no checks.
    pub fn plain(&mut self, start: Option<Label>, block: u32, work: impl FnOnce(&Emitter)) {
        self.emit(start, block, self.turns.within, work);
    }

    /// The label of such a graph, which seldom runs.
    pub fn rare(&mut self, block: u32, work: impl FnOnce(&Emitter)) -> Label {
        let (label, was_rare) = (self.program.label(), self.program.set_rare(true));
        self.plain(Some(label), block, work);
        self.program.set_rare(was_rare);
        label
    }

    /// Code that has the interpreter do the instruction that ends a block.
    pub fn leave_at_end(&mut self, block: u32) -> Label {
        let (pc, within) = (self.kernel.blocks[block as usize].code.end - 1, self.turns.within);
        self.rare(block, |e| {
            e.g.set(Pinned::Registers, e.g.constant(pc.into()));
            end_turn(e, block, within);
        })
    }

    fn block(&mut self, index: u32, segments: std::ops::Range<usize>) {
        let (labels, block) = (self.labels, &self.kernel.blocks[index as usize]);
        let function = &self.kernel.functions[labels.kernel.function_of(index)];
        if let [stop, later @ ..] = self.plan.lanes.stops_in(index..function.blocks.end)
            && *stop == index
        {
            let next =
                later.first().map_or(labels.epilogues[labels.kernel.function_of(index)], |&next| {
                    labels.probes[next as usize]
                });
            self.plain(Some(labels.probes[index as usize]), index, |e| {
                let (g, lanes) = (e.g, e.g.load(4, labels.waiting(e.g, index)));
                g.store(4, labels.waiting(g, index), g.constant(0));
                g.set(Pinned::Mask, lanes);
                g.branch(lanes, labels.starts[index as usize], next);
            });
        }
        self.plain(Some(labels.starts[index as usize]), index, |e| {
            let (g, length) = (e.g, e.g.constant(block.code.len() as u64));
            g.increase(
                field(g, Pinned::Frame, Tables::of(e.kernel).counts + 8 * index as usize),
                g.constant(1),
            );
            g.set(Pinned::Used, g.int(Int::Add, W64, g.pinned(Pinned::Used), length));
            block.waits.then(|| g.increase(in_frame!(g, retired_waiting), length));
        });
        let last = self.kernel.transfer(index);
        let branches = last.op == Op::Branch && !segments.is_empty();
        let arms = [(); 3].map(|()| self.program.label());
        let mut start = None;
        for segment in segments.clone() {
            let after = self.program.label();
            let is_fused = branches && segment + 1 == segments.end;
            self.segment(segment, start, &|e| {
                if is_fused { branch(e, labels, arms) } else { e.g.jump(after) }
            });
            start = Some(after);
        }
        match last.op {
            Op::Branch => {
                if !branches {
                    self.plain(start, index, |e| branch(e, labels, arms));
                }
                if is_guessed(labels, index) {
                    let parted = self.leave_at_end(index);
                    self.plain(Some(arms[2]), index, |e| {
                        let (near, sides) = sides(e);
                        e.g.branch(sides[near], parted, labels.way(index, 1 - near, arms));
                    });
                }
                for (arm, &to) in arms
                    .into_iter()
                    .zip(&block.successors)
                    .filter(|(_, to)| !labels.is_direct(index, **to))
                {
                    self.plain(Some(arm), index, |e| labels.jump(e, to));
                }
            }
            _ => self.transfer(index, start, last),
        }
    }

    fn transfer(&mut self, index: u32, start: Option<Label>, instr: &Instr) {
        let (labels, turns, block) = (self.labels, self.turns, &self.kernel.blocks[index as usize]);
        let is_alone = self.plan.shapes.waiting[index as usize].is_empty();
        let in_body = self.kernel.body().blocks.contains(&index);
        let is_zero =
            |source: usize| self.plan.shapes.usage.constant(instr.sources[source]) == Some(0);
        match instr.op {
            Op::Jump if let Some(kind) = block.latch => self.go_round(index, start, kind),
            Op::Jump => self.plain(start, index, |e| labels.jump(e, block.successors[0])),
            Op::Exit => self.plain(start, index, |e| {
                let (g, live) = (e.g, in_seat!(e.g, live));
                (!is_alone || !in_body)
                    .then(|| g.store(4, live, g.int(Int::AndNot, W32, g.load(4, live), e.mask())));
                g.jump(labels.search(index, None));
            }),
            Op::Return => self.plain(start, index, |e| {
                let (g, returned) = (e.g, in_window(e.g, Link::Returned.offset()));
                g.store(4, returned, g.int(Int::Or, W32, g.load(4, returned), e.mask()));
                g.jump(labels.search(index, None));
            }),
            Op::Call(_) => self.call(index, start),
            Op::Table if block.successors.len() <= MOST_TARGETS => {
                let invalid = self.leave_at_end(index);
                self.emit(start, index, invalid, |e| table(e, labels));
            }
            op => {
                let interpreted = self.leave_at_end(index);
                let is_plain = op == Op::GiveWay
                    || op == Op::Barrier(BarrierOp::Sync) && is_zero(0) && is_zero(1);
                self.emit(start, index, interpreted, |e| {
                    let g = e.g;
                    if !(is_plain && in_body) {
                        return g.jump(interpreted);
                    }
                    (!is_alone).then(|| {
                        e.give_up_if(g.compare(
                            Cond::Ne,
                            W32,
                            e.mask(),
                            g.load(4, in_seat!(g, live)),
                        ))
                    });
                    end_turn(
                        e,
                        block.successors[0],
                        if op == Op::GiveWay { turns.paused } else { turns.arrived },
                    );
                });
            }
        }
    }

    /// The jump back to the top of a loop, which ends the turn if its fuel is gone.
    fn go_round(&mut self, index: u32, start: Option<Label>, kind: LoopKind) {
        let (labels, paused, header) =
            (self.labels, self.turns.paused, self.kernel.blocks[index as usize].successors[0]);
        let spent = match kind {
            LoopKind::Working if !self.kernel.polls => {
                self.rare(index, |e| end_turn(e, header, paused))
            }
            _ => self.leave_at_end(index),
        };
        self.emit(start, index, spent, |e| {
            let (g, used) = (e.g, e.g.pinned(Pinned::Used));
            e.give_up_if(g.compare_with(Cond::AboveEq, W64, used, WARP_FUEL - toll(kind)));
            if toll(kind) > 0 {
                turns::retire(g, g.constant(toll(kind).wrapping_neg()));
                g.set(Pinned::Used, g.int_by(Int::Add, W64, used, toll(kind)));
            }
            labels.jump(e, header);
        });
    }
}

/// Whether a branch is taken to send all the running lanes one way, though it need not.
fn is_guessed(Labels { kernel, plan, .. }: Labels, block: u32) -> bool {
    plan.shapes.of(kernel.transfer(block).sources[0]) != Some(Affine::UNIFORM)
        && !plan.shapes.diverges(kernel, block as usize)
}

/// Which of a branch's successors comes first, and the lanes that go to each.
fn sides(e: &Emitter) -> (usize, [Value; 2]) {
    let (successors, condition) = (
        &e.kernel.blocks[e.block as usize].successors,
        e.bits(e.kernel.transfer(e.block).sources[0]),
    );
    (
        usize::from(successors[1] < successors[0]),
        [Int::And, Int::AndNot].map(|op| e.g.int(op, W32, e.mask(), condition)),
    )
}

/// The first two `arms` send the running lanes to each successor, where a jump will not do. The
/// third is for when a guessed branch does not send them all to the nearer.
fn branch(e: &Emitter, labels: Labels, arms: [Label; 3]) {
    let (g, index, (near, sides)) = (e.g, e.block, sides(e));
    let (successors, way) =
        (&e.kernel.blocks[index as usize].successors, |side| labels.way(index, side, arms));
    if successors[0] == successors[1] {
        return g.jump(way(0));
    } else if is_guessed(labels, index) {
        return g.branch(sides[1 - near], arms[2], way(near));
    } else if !e.plan.shapes.diverges(e.kernel, index as usize) {
        return g.branch(e.bits(e.kernel.transfer(index).sources[0]), way(0), way(1));
    }
    labels.add_waiting(g, successors[1 - near], sides[1 - near]);
    g.set(Pinned::Mask, sides[near]);
    g.branch(sides[near], way(near), labels.search(index, Some(successors[1 - near])));
}

fn table(e: &Emitter, labels: Labels) {
    let (g, index) = (e.g, e.block);
    let (successors, source) =
        (&e.kernel.blocks[index as usize].successors, e.kernel.transfer(index).sources[0]);
    let lanes_with = |cond, number: usize| {
        let masks =
            e.each_chunk(|chunk| g.compare_with(cond, W32, e.words(source, chunk), number as u64));
        g.int(Int::And, W32, e.bits_of(&masks), e.mask())
    };
    e.give_up_if(lanes_with(Cond::AboveEq, successors.len()));
    for target in std::collections::BTreeSet::from_iter(successors.iter().copied()) {
        let numbers = (0..successors.len()).filter(|&number| successors[number] == target);
        let lanes = numbers.fold(g.constant(0), |lanes, number| {
            g.int(Int::Or, W32, lanes, lanes_with(Cond::Eq, number))
        });
        labels.add_waiting(g, target, lanes);
    }
    g.jump(labels.search(index, successors.iter().copied().min()));
}
