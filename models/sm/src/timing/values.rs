//! What the assembler can tell about each register, and the instructions that this saves.

use rustc_hash::FxHashMap;

use super::cost::{Cost, OPERANDS_PER_CYCLE};
use super::plan::place;
use crate::ir::{Class, Collective, FloatOp, Instr, IntOp, Kernel, Op, Reg, Space, Special, Value};

pub struct Values {
    reads: Vec<u32>,
    /// The first and last instructions that write it.
    writers: Vec<Option<(usize, usize)>>,
    /// It holds an immediate, an argument or a size of the launch, and so needs no register.
    is_constant: Vec<bool>,
    /// Lanes may differ in it.
    varies: Vec<bool>,
    /// It goes to make a local or shared address, of which the hardware has only 32 bits.
    is_offset: Vec<bool>,
}

impl Values {
    pub fn new(kernel: &Kernel) -> Self {
        let count = kernel.registers;
        let mut known = Self {
            reads: vec![0; count],
            writers: vec![None; count],
            is_constant: vec![false; count],
            varies: vec![false; count],
            is_offset: vec![false; count],
        };
        for (pc, instr) in kernel.code.iter().enumerate() {
            for reg in instr.reads() {
                known.reads[reg.index as usize] += 1;
            }
            for reg in &instr.destinations {
                known.writers[reg.index as usize].get_or_insert((pc, pc)).1 = pc;
            }
        }
        // The later passes follow values round loops.
        for (pc, instr) in (0..3).flat_map(|_| kernel.code.iter().enumerate()) {
            let (is_constant, varies) = (known.gives_constant(instr), known.gives_varying(instr));
            for index in instr.destinations.iter().map(|reg| reg.index as usize) {
                known.is_constant[index] = is_constant && known.writers[index] == Some((pc, pc));
                known.varies[index] |= varies;
            }
        }
        for instr in kernel.code.iter().rev() {
            let on_chip =
                place(instr).is_some_and(|it| matches!(it.space, Space::Local | Space::Shared));
            let count = if on_chip { 1 } else { 3 * usize::from(known.gives_offset(instr)) };
            for reg in instr.sources.iter().take(count).filter_map(|source| source.reg()) {
                known.is_offset[reg.index as usize] |= reg.class == Class::Wide;
            }
        }
        known
    }

    pub fn gives_offset(&self, instr: &Instr) -> bool {
        use IntOp::{Add, And, Move, Mul, MulAdd, Or, ShiftLeft};
        matches!(instr.op, Op::Int(Add | And | Move | Mul | MulAdd | Or | ShiftLeft))
            && self.is_offset[instr.destinations[0].index as usize]
    }

    pub fn varies(&self, value: Value) -> bool {
        match value {
            Value::Reg(reg) => self.varies[reg.index as usize],
            Value::Special(special) => matches!(special, Special::Thread(_) | Special::Lane),
            Value::Constant(_) => false,
        }
    }

    /// Whether nothing from instruction `pc` on writes it.
    pub fn is_settled(&self, reg: Reg, pc: usize) -> bool {
        self.writers[reg.index as usize].is_none_or(|(_, last)| last < pc)
    }

    /// Whether it is within so many steps of a count's remainder, such as nvcc has when it unrolls.
    pub fn is_remainder(&self, kernel: &Kernel, reg: Reg, steps: u32) -> bool {
        let Some((first, _)) = self.writers[reg.index as usize] else { return false };
        let instr = &kernel.code[first];
        match instr.op {
            Op::Int(IntOp::And) => matches!(instr.sources[1].value, Value::Constant(3 | 7)),
            Op::Int(IntOp::Sub) if instr.sources[0].reg().is_some() => false,
            Op::Int(IntOp::Compare(_) | IntOp::Move | IntOp::Sub) if steps > 0 => {
                instr.reads().any(|reg| self.is_remainder(kernel, reg, steps - 1))
            }
            _ => false,
        }
    }

    /// Whether it is a sum or a product, perhaps copied, and so seldom equal to what it came from.
    pub fn is_computed(&self, kernel: &Kernel, value: Value, steps: u32) -> bool {
        let Value::Reg(reg) = value else { return false };
        let Some((_, last)) = self.writers[reg.index as usize] else { return false };
        let instr = &kernel.code[last];
        match instr.op {
            Op::Int(IntOp::Move) => {
                steps > 0 && self.is_computed(kernel, instr.sources[0].value, steps - 1)
            }
            Op::Int(op) => matches!(op, IntOp::Add | IntOp::Sub | IntOp::Mul | IntOp::MulAdd),
            Op::Float(op, _) => {
                matches!(op, FloatOp::Add | FloatOp::Sub | FloatOp::Mul | FloatOp::Fma)
            }
            _ => false,
        }
    }

    fn gives_varying(&self, instr: &Instr) -> bool {
        match instr.op {
            Op::Atomic(..) => true,
            Op::Load(place) if place.space == Space::Local => true,
            Op::Collective(Collective::Vote(_) | Collective::Reduce(_)) => false,
            _ => instr.sources.iter().any(|source| self.varies(source.value)),
        }
    }

    pub fn is_constant(&self, value: Value) -> bool {
        match value {
            Value::Reg(reg) => self.is_constant[reg.index as usize],
            Value::Constant(_) | Value::Special(Special::Launch(_) | Special::Frame) => true,
            Value::Special(_) => false,
        }
    }

    pub fn gives_constant(&self, instr: &Instr) -> bool {
        let copies = match instr.op {
            Op::Load(place) => matches!(place.space, Space::Param | Space::Const),
            op => op == Op::Int(IntOp::Move),
        };
        copies && instr.sources.iter().all(|source| self.is_constant(source.value))
    }

    /// An instruction is free if its readers can do its work too. Each takes in one at most.
    pub fn fuse(&self, code: &[Instr], costs: &mut [Cost]) {
        let mut producers: FxHashMap<u32, usize> = FxHashMap::default();
        for (at, instr) in code.iter().enumerate() {
            let mut inputs = instr.reads().filter_map(|reg| producers.get(&reg.index).copied());
            if let Some(producer) = inputs.find(|&it| fuses(&code[it], instr)) {
                if matches!(code[producer].op, Op::Int(IntOp::Mul)) {
                    costs[at] = costs[producer];
                }
                costs[producer] = Cost::FREE;
            } else if let [reg] = instr.destinations[..]
                && (self.reads[reg.index as usize] == 1 || scales_index(instr))
            {
                producers.insert(reg.index, at);
            }
        }
    }

    /// An operand that the instruction before had in the same place comes from a latch.
    pub fn count_operands(&self, code: &[Instr], costs: &mut [Cost]) {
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

/// Each array that the index serves gets a multiply-add of its own.
fn scales_index(instr: &Instr) -> bool {
    matches!(instr.op, Op::Int(IntOp::Mul | IntOp::ShiftLeft))
        && instr.ty.bits() == 64
        && matches!(instr.sources[1].value, Value::Constant(_))
}

fn fuses(producer: &Instr, reader: &Instr) -> bool {
    use IntOp::{Add, And, Compare, Mul, Or, ShiftLeft, Sub, Xor};
    matches!(
        (producer.op, reader.op),
        (Op::Int(Mul | ShiftLeft | Add), Op::Int(Add | Sub))
            | (Op::Int(And | Or | Xor), Op::Int(And | Or | Xor))
            | (Op::Float(FloatOp::Mul, _), Op::Float(FloatOp::Add | FloatOp::Sub, _))
    ) || matches!((producer.op, reader.op), (Op::Int(And), Op::Int(Compare(_))))
        && reader.sources[1].value == Value::Constant(0)
}
