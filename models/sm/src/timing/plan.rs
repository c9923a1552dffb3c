//! A kernel's costs after what NVIDIA's assembler does to PTX: it folds constants, fuses pairs of
//! instructions, widens loads from shared memory, predicates short branches and unrolls small
//! loops. Spills, and the hoisting of work out of loops, are left out.

use rustc_hash::FxHashMap;

use super::cost::{Cost, OPERANDS_PER_CYCLE};
use super::{Bound, Demand};
use crate::ir::{BasicBlock, Class, FloatOp, Instr, IntOp, Kernel, Op, Reg, Space, Special, Value};

/// A counted loop of one basic block and at most this many machine instructions is unrolled.
const UNROLLED_INSTRUCTIONS: f64 = 32.0;
pub const UNROLL_FACTOR: u32 = 4;
/// A branch round at most this many machine instructions becomes a predicate on them.
const PREDICATED_INSTRUCTIONS: f64 = 7.0;

/// The same for every launch and every chip.
#[derive(Debug)]
pub struct Plan {
    /// For each instruction.
    pub costs: Vec<Cost>,
    pub blocks: Vec<BlockPlan>,
}

#[derive(Clone, Debug, Default)]
pub struct BlockPlan {
    /// The warp-wide operations of one entry, by pipe.
    pub operations: Demand,
    pub is_unrolled: bool,
    /// Whether its last instruction is gone from the machine code.
    pub falls_through: bool,
}

impl Plan {
    pub fn new(kernel: &Kernel) -> Self {
        let mut plan = Self {
            costs: kernel.code.iter().map(Cost::of).collect(),
            blocks: vec![BlockPlan::default(); kernel.blocks.len()],
        };
        let registers = Registers::new(kernel);
        for (index, block) in kernel.blocks.iter().enumerate() {
            let (code, costs) = (kernel.instructions(block), plan.costs_mut(block));
            registers.fold_constants(code, costs);
            registers.fuse(code, costs);
            registers.count_operands(code, costs);
            merge_shared_loads(code, costs);
            let leads_back = |&next: &u32| {
                let next = &kernel.blocks[next as usize];
                next.latch.is_some() && next.successors[..] == [index as u32]
            };
            plan.blocks[index].is_unrolled =
                block.successors.iter().any(leads_back) && unroll(code, costs);
            plan.blocks[index].falls_through =
                code.last().is_some_and(|last| matches!(last.op, Op::Jump | Op::GiveWay));
        }
        for index in 0..kernel.blocks.len() {
            plan.predicate(kernel, index);
        }
        for (index, block) in kernel.blocks.iter().enumerate() {
            plan.blocks[index].operations = total(plan.costs_mut(block));
        }
        plan
    }

    fn costs_mut(&mut self, block: &BasicBlock) -> &mut [Cost] {
        &mut self.costs[block.code.start as usize..block.code.end as usize]
    }

    /// Every warp issues a predicated body, so the branch takes over its issue slots.
    fn predicate(&mut self, kernel: &Kernel, index: usize) {
        let block = &kernel.blocks[index];
        let &[first, second] = &block.successors[..] else { return };
        for (body, after) in [(first, second), (second, first)] {
            let falls_through = self.blocks[body as usize].falls_through;
            let body = &kernel.blocks[body as usize];
            if !falls_through || body.successors[..] != [after] {
                continue;
            }
            let issued = total(self.costs_mut(body))[Bound::Issue];
            if issued <= PREDICATED_INSTRUCTIONS {
                for cost in self.costs_mut(body).iter_mut() {
                    cost.issued = 0.0;
                }
                self.costs[block.code.end as usize - 1] = Cost { issued, ..Cost::FREE };
                self.blocks[index].falls_through = true;
            }
        }
    }
}

fn total(costs: &[Cost]) -> Demand {
    let mut operations = Demand::default();
    for cost in costs {
        operations[Bound::Issue] += cost.issued;
        operations[Bound::Registers] += cost.operands;
        if cost.pipe != Bound::Issue {
            operations[cost.pipe] += cost.operations;
        }
    }
    operations
}

/// What is known of each register.
struct Registers {
    reads: Vec<u32>,
    /// It holds an immediate, an argument or a size of the launch, and so needs no register.
    is_constant: Vec<bool>,
}

impl Registers {
    fn new(kernel: &Kernel) -> Self {
        let count = kernel.registers;
        let mut known = Self { reads: vec![0; count], is_constant: vec![false; count] };
        let mut writes = vec![0u32; count];
        for instr in &kernel.code {
            for reg in instr.reads() {
                known.reads[reg.index as usize] += 1;
            }
            for reg in &instr.destinations {
                writes[reg.index as usize] += 1;
            }
        }
        for instr in &kernel.code {
            if known.gives_constant(instr) {
                for index in instr.destinations.iter().map(|reg| reg.index as usize) {
                    known.is_constant[index] = writes[index] == 1;
                }
            }
        }
        known
    }

    fn gives_constant(&self, instr: &Instr) -> bool {
        let is_constant = |value| match value {
            Value::Reg(reg) => self.is_constant[reg.index as usize],
            Value::Constant(_) | Value::Special(Special::Launch(_)) => true,
            Value::Special(_) => false,
        };
        let copies = match instr.op {
            Op::Load(place) => matches!(place.space, Space::Param | Space::Const),
            op => op == Op::Int(IntOp::Move),
        };
        copies && instr.sources.iter().all(|source| is_constant(source.value))
    }

    fn fold_constants(&self, code: &[Instr], costs: &mut [Cost]) {
        let constants = code.iter().zip(costs).filter(|(instr, _)| self.gives_constant(instr));
        for (_, cost) in constants {
            *cost = Cost::FREE;
        }
    }

    /// An instruction is free if its only reader can do its work too. Each takes in one at most.
    fn fuse(&self, code: &[Instr], costs: &mut [Cost]) {
        let mut producers: FxHashMap<u32, usize> = FxHashMap::default();
        for (at, instr) in code.iter().enumerate() {
            let mut inputs = instr.reads().filter_map(|reg| producers.get(&reg.index).copied());
            if let Some(producer) = inputs.find(|&it| fuses(code[it].op, instr.op)) {
                costs[producer] = Cost::FREE;
            } else if let [reg] = instr.destinations[..]
                && self.reads[reg.index as usize] == 1
            {
                producers.insert(reg.index, at);
            }
        }
    }

    /// An operand that the instruction before had in the same place comes from a latch.
    fn count_operands(&self, code: &[Instr], costs: &mut [Cost]) {
        let mut latches: [Option<Reg>; 3] = [None; 3];
        for (instr, cost) in code.iter().zip(costs).filter(|(_, cost)| cost.issued > 0.0) {
            let operands = [0, 1, 2].map(|place| instr.sources.get(place)?.reg());
            for (place, reg) in operands.into_iter().enumerate() {
                let Some(reg) = reg.filter(|reg| !self.is_constant[reg.index as usize]) else {
                    continue;
                };
                if latches[place] != Some(reg) && !operands[..place].contains(&Some(reg)) {
                    cost.operands += match reg.class {
                        Class::Pred => 0.0,
                        Class::Narrow => 1.0,
                        Class::Wide => 2.0,
                    };
                }
            }
            cost.latency += ((cost.operands / OPERANDS_PER_CYCLE).ceil() - 1.0).max(0.0);
            latches = operands;
        }
    }
}

fn fuses(producer: Op, reader: Op) -> bool {
    use IntOp::{Add, And, Mul, Or, ShiftLeft, Sub, Xor};
    matches!(
        (producer, reader),
        (Op::Int(Mul | ShiftLeft | Add), Op::Int(Add | Sub))
            | (Op::Int(And | Or | Xor), Op::Int(And | Or | Xor))
            | (Op::Float(FloatOp::Mul, _), Op::Float(FloatOp::Add | FloatOp::Sub, _))
    )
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

/// If the loop is small and counted, spreads its counters, test and branch over several rounds.
fn unroll(code: &[Instr], costs: &mut [Cost]) -> bool {
    let steps = |instr: &Instr| {
        instr.op == Op::Int(IntOp::Add)
            && instr.sources[0].reg() == instr.destinations.first().copied()
            && matches!(instr.sources[1].value, Value::Constant(_))
    };
    let writer = |reg: Reg| code.iter().rposition(|instr| instr.destinations.contains(&reg));
    let Some(test) = code.last().and_then(|branch| writer(branch.reads().next()?)) else {
        return false;
    };
    let is_counted = code[test].reads().filter_map(writer).any(|at| steps(&code[at]));
    if !is_counted || total(costs)[Bound::Issue] > UNROLLED_INSTRUCTIONS {
        return false;
    }
    for (at, cost) in costs.iter_mut().enumerate() {
        if steps(&code[at]) || at == test || at + 1 == code.len() {
            for figure in [&mut cost.issued, &mut cost.operations, &mut cost.operands] {
                *figure /= f64::from(UNROLL_FACTOR);
            }
            cost.latency = if steps(&code[at]) { 0.0 } else { cost.latency };
        }
    }
    true
}
