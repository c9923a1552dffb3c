//! A kernel's costs after what NVIDIA's assembler does to PTX: it folds constants, fuses pairs of
//! instructions, widens loads from shared memory, predicates short branches and unrolls small
//! loops. Spills are left out.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::cost::Cost;
use super::schedule::{self, Stall};
use super::values::Values;
use super::{Bound, Demand};
use crate::ir::{
    AtomicOp, BasicBlock, Instr, IntOp, Kernel, Op, Place, Reg, Space, Special, Value,
};

/// A counted loop of one basic block and at most this many machine instructions is unrolled.
const UNROLLED_INSTRUCTIONS: f64 = 35.0;
pub const UNROLL_FACTOR: usize = 4;
/// The tests that share a loop's rounds out among its unrolled copies.
const UNROLLING_INSTRUCTIONS: f64 = 8.0;
const UNROLLING_CYCLES: f64 = 60.0;
/// A branch round at most this many machine instructions becomes a predicate on them.
const PREDICATED_INSTRUCTIONS: f64 = 7.0;
/// What bringing lanes together again adds to a branch that may part them.
const RECONVERGENCE_INSTRUCTIONS: f64 = 1.5;
const RECONVERGENCE_LATENCY: f64 = 12.0;
/// What loads the stack pointer, the arguments and the like.
const PROLOGUE_INSTRUCTIONS: f64 = 4.0;
/// The return address and the state of convergence, which a recursive function saves too.
const FRAME_WORDS: f64 = 3.0;
const MOST_PHASES: usize = 24;

/// The same for every launch and every chip.
#[derive(Debug)]
pub struct Plan {
    /// For each instruction.
    pub costs: Vec<Cost>,
    pub blocks: Vec<BlockPlan>,
    /// The loads, stores and atomics of the machine code, in order.
    pub accesses: Vec<AccessPlan>,
    /// For each instruction, its place among those, or `u32::MAX`.
    pub access_at: Vec<u32>,
    pub stalls: Vec<Stall>,
    pub phases: usize,
    pub loads_in_loop: bool,
    pub has_global_atomics: bool,
    /// Whether warps take their work from a counter, and so even it out among themselves.
    pub draws_work: bool,
}

#[derive(Clone, Debug, Default)]
pub struct BlockPlan {
    /// The warp-wide operations of one entry, by pipe.
    pub operations: Demand,
    /// How long one entry takes a warp that is alone, if every load hits L1.
    pub cycles: f64,
    /// What a recursive call at its end puts on the stack.
    pub saved_words: f64,
    pub is_in_loop: bool,
    /// Each outermost loop is a phase, and so is the code between two of them.
    pub phase: usize,
    /// If it is a loop that gets unrolled, the block that leads back to it.
    pub unrolled_latch: Option<usize>,
    pub ends_at_barrier: bool,
    /// Whether its last instruction is gone from the machine code.
    pub falls_through: bool,
    /// The block whose branch has become a predicate on this one.
    pub guard: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct AccessPlan {
    pub block: usize,
    pub phase: usize,
    pub op: Op,
    pub space: Space,
    /// For each lane.
    pub bytes: u32,
    /// How many neighbouring loads it stands for.
    pub merged: u32,
    pub is_float: bool,
    /// An atomic for which the lanes that share an address send one update.
    pub is_combined: bool,
    /// What a compare-and-swap is for, if it is tried again until it succeeds.
    pub retry: Option<Retry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// It changes the word, so that all other attempts under way fail.
    Update,
    Lock,
}

impl Plan {
    pub fn new(kernel: &Kernel) -> Self {
        let mut plan = Self {
            costs: kernel.code.iter().map(Cost::of).collect(),
            blocks: vec![BlockPlan::default(); kernel.blocks.len()],
            accesses: Vec::new(),
            access_at: vec![u32::MAX; kernel.code.len()],
            stalls: Vec::new(),
            phases: 1,
            loads_in_loop: false,
            has_global_atomics: false,
            draws_work: super::tickets::draws_work(kernel),
        };
        let values = Values::new(kernel);
        let loop_starts = loop_starts(kernel, &values);
        for (index, block) in kernel.blocks.iter().enumerate() {
            let (code, costs) = (kernel.instructions(block), &mut plan.costs[range(block)]);
            for (instr, cost) in code.iter().zip(costs.iter_mut()) {
                if values.gives_constant(instr) || passes_argument(instr) {
                    *cost = Cost { merged: 0, ..Cost::FREE };
                } else if values.gives_offset(instr) {
                    *cost = cost.narrowed();
                } else if let Op::Call(_) = instr.op
                    && kernel.functions[kernel.function_of(index as u32)].is_recursive
                    && let saved @ 1.. = kernel.blocks[block.successors[0] as usize].live_in.len()
                {
                    plan.blocks[index].saved_words = saved as f64 + FRAME_WORDS;
                    *cost = cost.saving(plan.blocks[index].saved_words);
                }
            }
            values.fuse(code, costs);
            share_reciprocals(code, costs, |reg| {
                loop_starts[index].is_some_and(|start| values.is_settled(reg, start))
            });
            merge_shared_loads(code, costs);
            merge_fragments(code, costs);
            values.count_operands(code, costs);
            let leads_back = |&next: &u32| {
                let next = &kernel.blocks[next as usize];
                next.latch.is_some() && next.successors[..] == [index as u32]
            };
            let (last, shape) = (&code[code.len() - 1], &mut plan.blocks[index]);
            shape.is_in_loop = loop_starts[index].is_some();
            let was_in_loop = index > 0 && loop_starts[index - 1].is_some();
            plan.phases +=
                usize::from(shape.is_in_loop != was_in_loop && plan.phases < MOST_PHASES);
            shape.phase = plan.phases - 1;
            let latch = block.successors.iter().copied().find(leads_back);
            shape.unrolled_latch = latch.filter(|_| unroll(code, costs)).map(|it| it as usize);
            shape.falls_through = matches!(last.op, Op::Jump | Op::GiveWay);
            shape.ends_at_barrier = matches!(last.op, Op::Barrier(_));
            let is_latch = |&next: &u32| kernel.blocks[next as usize].latch.is_some();
            if last.op == Op::Branch
                && values.varies(last.sources[0].value)
                && !block.successors.iter().any(is_latch)
            {
                costs[code.len() - 1].issued += RECONVERGENCE_INSTRUCTIONS;
                costs[code.len() - 1].latency += RECONVERGENCE_LATENCY;
            }
            plan.list_accesses(kernel, index, &values);
        }
        for index in 0..kernel.blocks.len() {
            plan.predicate(kernel, index);
        }
        schedule::time_blocks(kernel, &mut plan);
        for (index, block) in kernel.blocks.iter().enumerate() {
            let operations = total(&plan.costs[range(block)]);
            // Every warp issues a predicated body.
            let payer = plan.blocks[index].guard.unwrap_or(index);
            plan.blocks[payer].operations[Bound::Issue] += operations[Bound::Issue];
            let issued = plan.blocks[index].operations[Bound::Issue];
            plan.blocks[index].operations = operations;
            plan.blocks[index].operations[Bound::Issue] = issued;
            // What is paid in every round but given back on going round is paid once for the loop.
            if let Some(latch) = plan.blocks[index].unrolled_latch {
                for (payer, sign) in [(index, 1.0), (latch, -1.0)] {
                    plan.blocks[payer].operations[Bound::Issue] += sign * UNROLLING_INSTRUCTIONS;
                    plan.blocks[payer].cycles += sign * UNROLLING_CYCLES;
                }
            }
        }
        let entry = &mut plan.blocks[kernel.body().blocks.start as usize];
        entry.operations[Bound::Issue] += PROLOGUE_INSTRUCTIONS;
        plan
    }

    fn list_accesses(&mut self, kernel: &Kernel, block: usize, values: &Values) {
        for pc in range(&kernel.blocks[block]) {
            let (instr, merged) = (&kernel.code[pc], self.costs[pc].merged);
            let space = match instr.op {
                _ if merged == 0 => continue,
                Op::Image(_) => Space::Global,
                _ => match place(instr) {
                    Some(place) if place.space != Space::Param => place.space,
                    _ => continue,
                },
            };
            let is_float = instr.ty.is_float();
            let is_combined = match instr.op {
                Op::Atomic(AtomicOp::Cas | AtomicOp::Exch, _) => false,
                Op::Atomic(op, _) if !is_float && instr.ty.bits() == 32 => {
                    // Shared memory has an instruction for counting.
                    let counts =
                        op == AtomicOp::Add && instr.sources[1].value == Value::Constant(1);
                    !values.varies(instr.sources[0].value) || counts && space == Space::Shared
                }
                Op::Atomic(AtomicOp::Add, _) if !is_float => {
                    !instr.sources.iter().any(|source| values.varies(source.value))
                }
                _ => false,
            };
            let retry = match instr.op {
                Op::Atomic(AtomicOp::Cas, _) if self.blocks[block].is_in_loop => {
                    match instr.sources[2].value {
                        new if values.is_constant(new) => Some(Retry::Lock),
                        new => values.is_computed(kernel, new, 2).then_some(Retry::Update),
                    }
                }
                _ => None,
            };
            let is_global = matches!(space, Space::Global | Space::Generic);
            self.loads_in_loop |= is_global && self.blocks[block].is_in_loop;
            self.has_global_atomics |= is_global && matches!(instr.op, Op::Atomic(..));
            self.access_at[pc] = self.accesses.len() as u32;
            let (op, bytes, phase) = (instr.op, instr.access_bytes(), self.blocks[block].phase);
            self.accesses.push(AccessPlan {
                block,
                phase,
                op,
                space,
                bytes,
                merged,
                is_float,
                is_combined,
                retry,
            });
        }
    }

    /// Turns a branch round one short block, or to two that meet again, into predicates.
    fn predicate(&mut self, kernel: &Kernel, index: usize) {
        let block = &kernel.blocks[index];
        let &[first, second] = &block.successors[..] else { return };
        let exit = |body: u32| {
            let (shape, code) = (&self.blocks[body as usize], &kernel.blocks[body as usize]);
            let costs = &self.costs[range(code)];
            let is_short = total(costs)[Bound::Issue] <= PREDICATED_INSTRUCTIONS;
            let is_free = body as usize > index && shape.guard.is_none() && code.latch.is_none();
            (is_short && is_free && shape.falls_through).then(|| code.successors[0])
        };
        let bodies = match (exit(first), exit(second)) {
            (Some(after), _) if after == second => &[first][..],
            (_, Some(after)) if after == first => &[second],
            (Some(one), Some(other)) if one == other => &[first, second],
            _ => return,
        };
        for &body in bodies {
            self.blocks[body as usize].guard = Some(index);
        }
        self.costs[block.code.end as usize - 1] = Cost::FREE;
        self.blocks[index].falls_through = true;
    }
}

pub fn range(block: &BasicBlock) -> Range<usize> {
    block.code.start as usize..block.code.end as usize
}

pub fn place(instr: &Instr) -> Option<Place> {
    match instr.op {
        Op::Load(place) | Op::Store(place) | Op::Atomic(_, place) | Op::Mbarrier(_, place) => {
            Some(place)
        }
        _ => None,
    }
}

/// For each block, the first instruction of the innermost loop that it is in. One that only takes
/// the last few rounds of an unrolled loop does not count.
fn loop_starts(kernel: &Kernel, values: &Values) -> Vec<Option<usize>> {
    let mut starts = vec![None; kernel.blocks.len()];
    for (last, block) in kernel.blocks.iter().enumerate().rev().filter(|(_, it)| it.latch.is_some())
    {
        let first = block.successors[0] as usize;
        let mut tested = kernel
            .instructions(&kernel.blocks[last.max(1) - 1])
            .last()
            .into_iter()
            .flat_map(Instr::reads);
        if tested.any(|reg| values.is_remainder(kernel, reg, 3)) {
            continue;
        }
        starts[first..=last].fill(Some(kernel.blocks[first].code.start as usize));
    }
    starts
}

fn total(costs: &[Cost]) -> Demand {
    let mut operations = Demand::default();
    for cost in costs {
        operations[Bound::Issue] += cost.issued;
        operations[Bound::Registers] += cost.operands;
        operations[Bound::Fp32] += cost.fp32;
        operations[Bound::Integer] += cost.integer;
        operations[cost.pipe] += cost.operations;
    }
    operations
}

/// Our functions take their arguments in their frames, but the hardware's in registers.
fn passes_argument(instr: &Instr) -> bool {
    place(instr).is_some_and(|it| it.space == Space::Local) && instr.sources[0].reg().is_none()
}

/// A divisor's reciprocal is worked out once for a basic block, or before a loop.
fn share_reciprocals(code: &[Instr], costs: &mut [Cost], is_invariant: impl Fn(Reg) -> bool) {
    let mut divisors = Vec::new();
    for (instr, cost) in code.iter().zip(costs) {
        if let Op::Int(IntOp::Div | IntOp::Rem) = instr.op
            && let Some(divisor) = instr.sources[1].reg().filter(|_| instr.ty.bits() < 64)
        {
            if is_invariant(divisor) || divisors.contains(&divisor) {
                *cost = Cost::repeated_division();
            } else {
                divisors.push(divisor);
            }
        }
    }
}

/// Loads of neighbouring words become one of 16 or 8 bytes.
fn merge_shared_loads(code: &[Instr], costs: &mut [Cost]) {
    let word = |instr: &Instr| match instr.op {
        Op::Load(place) if place.space == Space::Shared && !place.coherent => {
            let base = instr.sources[0].reg().map(|reg| reg.index);
            (instr.access_bytes() == 4).then_some((base, i64::from(place.offset)))
        }
        _ => None,
    };
    let words = || code.iter().enumerate().filter_map(|(at, instr)| Some((word(instr)?, at)));
    let mut single: FxHashMap<_, _> = words().collect();
    for count in [4, 2] {
        for ((base, offset), _) in words().filter(|((_, offset), _)| offset % (4 * count) == 0) {
            let run = || (0..count).map(|index| (base, offset + 4 * index));
            if run().all(|key| single.contains_key(&key)) {
                let loads: Vec<usize> = run().filter_map(|key| single.remove(&key)).collect();
                costs[loads[0]].merged = count as u32;
                for &at in &loads[1..] {
                    costs[at] = Cost { merged: 0, ..Cost::FREE };
                }
            }
        }
    }
}

/// We lower a matrix's load to one for each element, with arithmetic on the lane's number. The
/// hardware moves whole words, and works their addresses out beforehand.
fn merge_fragments(code: &[Instr], costs: &mut [Cost]) {
    let mut start = 0;
    for parts in code.chunk_by(|a, b| a.origin == b.origin) {
        let costs = &mut costs[start..start + parts.len()];
        start += parts.len();
        let uses_lane = parts.iter().flat_map(Instr::specials).any(|it| it == Special::Lane);
        if !uses_lane || !parts.iter().any(|instr| place(instr).is_some()) {
            continue;
        }
        let mut bytes = 0;
        for (instr, cost) in parts.iter().zip(costs) {
            if place(instr).is_some() {
                if bytes % 4 != 0 {
                    *cost = Cost { merged: 0, ..Cost::FREE };
                }
                bytes += instr.access_bytes();
            } else if matches!(instr.op, Op::Int(_) | Op::Collective(_)) {
                *cost = Cost::FREE;
            }
        }
    }
}

/// If the loop is small and counted, spreads its counters, test and branch over several rounds.
/// nvcc has unrolled it once already, unless it was told not to, so its counter takes long steps.
fn unroll(code: &[Instr], costs: &mut [Cost]) -> bool {
    let step =
        |instr: &Instr| match (instr.op, &instr.sources[..]) {
            (Op::Int(IntOp::Add), [from, by])
                if from.reg() == instr.destinations.first().copied() =>
            {
                if let Value::Constant(by) = by.value { (by as i32).unsigned_abs() } else { 0 }
            }
            _ => 0,
        };
    let writer = |reg: Reg| code.iter().rposition(|instr| instr.destinations.contains(&reg));
    let Some(test) = code.last().and_then(|branch| writer(branch.reads().next()?)) else {
        return false;
    };
    let is_counted = code[test].reads().filter_map(writer).any(|at| step(&code[at]) > 1);
    let writes_out = |instr: &Instr| match instr.op {
        Op::Store(place) => place.space != Space::Shared,
        op => matches!(op, Op::Atomic(..)),
    };
    if !is_counted
        || code.iter().any(writes_out)
        || total(costs)[Bound::Issue] > UNROLLED_INSTRUCTIONS
    {
        return false;
    }
    for (at, cost) in costs.iter_mut().enumerate() {
        if step(&code[at]) > 0 || at == test || at + 1 == code.len() {
            *cost = cost.scaled(1.0 / UNROLL_FACTOR as f64);
            cost.latency = if step(&code[at]) > 0 { 0.0 } else { cost.latency };
        }
    }
    true
}
