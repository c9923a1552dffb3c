//! What one PTX instruction becomes on the hardware. Latencies and the lengths of the longer
//! sequences were measured on an H100, or counted in the machine code that it ran.

use super::Bound;
use crate::Chip;
use crate::ir::{Approximation, Collective, FloatOp, Instr, IntOp, LANES, Op, Space, Ty, Value};

/// Warp schedulers in one SM. Each issues one instruction a cycle.
pub const SCHEDULERS: f64 = 4.0;
/// 32-bit operands that one scheduler's register banks supply to each lane in a cycle.
pub const OPERANDS_PER_CYCLE: f64 = 2.0;

const ALU_LATENCY: f64 = 4.3;
const FP64_LATENCY: f64 = 8.0;
const SPECIAL_LATENCY: f64 = 18.0;
const SHARED_LATENCY: f64 = 24.0;
const TENSOR_LATENCY: f64 = 26.0;
/// From a comparison to the branch, vote or guarded instruction that needs it, beyond the ALU's.
pub const PREDICATE_LATENCY: f64 = 9.0;
const BRANCH_LATENCY: f64 = 11.0;
const CALL_LATENCY: f64 = 28.0;
const STACK_WORD_LATENCY: f64 = 12.0;
const BARRIER_LATENCY: f64 = 8.0;
const FENCE_LATENCY: f64 = 620.0;
/// Guessed: `printf` and `malloc` are long routines that use atomics.
const BUILTIN_LATENCY: f64 = 5000.0;
/// NVIDIA gives an SM four texture units, each of which filters one sample a cycle.
const SAMPLES_PER_CYCLE: f64 = 4.0;
/// Guessed: a hit in L1 by way of a texture unit.
const TEXTURE_LATENCY: f64 = 90.0;

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// Machine instructions.
    pub issued: f64,
    /// Warp-wide operations in the two general pipes, and in one other.
    pub fp32: f64,
    pub integer: f64,
    pub pipe: Bound,
    pub operations: f64,
    /// 32-bit words read from the register file.
    pub operands: f64,
    /// Cycles until its result can be used, or until the next block can start.
    pub latency: f64,
    /// It is a routine with branches of its own, so nothing is moved past it.
    pub is_opaque: bool,
    /// How many neighbouring loads this one stands for.
    pub merged: u32,
}

impl Cost {
    pub const FREE: Self = Self {
        issued: 0.0,
        fp32: 0.0,
        integer: 0.0,
        pipe: Bound::Issue,
        operations: 0.0,
        operands: 0.0,
        latency: 0.0,
        is_opaque: false,
        merged: 1,
    };

    fn control(latency: f64) -> Self {
        Self { issued: 1.0, latency, ..Self::FREE }
    }

    /// One instruction that takes so many operations of a pipe.
    fn using(pipe: Bound, operations: f64, latency: f64) -> Self {
        Self { pipe, operations, ..Self::control(latency) }
    }

    fn logic(count: f64) -> Self {
        Self { issued: count, integer: count, latency: ALU_LATENCY * count, ..Self::FREE }
    }

    /// A sequence of so many instructions around its own, shared between the general pipes.
    fn within(self, issued: f64, latency: f64) -> Self {
        Self { issued, fp32: issued * 0.8, integer: issued * 0.4, latency, ..self }
    }

    fn opaque(self) -> Self {
        Self { is_opaque: true, ..self }
    }

    /// A 32-bit division whose divisor's reciprocal is already there.
    pub fn repeated_division() -> Self {
        Self { fp32: 12.0, ..Self::FREE.within(10.0, 62.0) }
    }

    /// 64-bit arithmetic of which only the lower half is needed.
    pub fn narrowed(self) -> Self {
        let shared = Self { fp32: 0.6, integer: 0.6, ..Self::logic(1.0) };
        if self.issued > 0.0 { shared } else { self }
    }

    /// A call that puts so many words on the stack, and takes them off again.
    pub fn saving(self, words: f64) -> Self {
        let latency = self.latency + SHARED_LATENCY + STACK_WORD_LATENCY * words;
        Self {
            issued: self.issued + 3.0 * words,
            ..Self::using(Bound::LoadStore, 2.0 * words, latency)
        }
    }

    pub fn scaled(self, by: f64) -> Self {
        let Self { issued, fp32, integer, operations, operands, .. } = self;
        let [issued, fp32, integer, operations, operands] =
            [issued, fp32, integer, operations, operands].map(|figure| figure * by);
        Self { issued, fp32, integer, operations, operands, ..self }
    }

    pub fn of(instr: &Instr) -> Self {
        let shared = |passes, latency| Self::using(Bound::LoadStore, passes, latency);
        match instr.op {
            Op::Int(op) => integer(op, instr),
            Op::Float(op, _) => float(op, instr),
            Op::Load(place) if matches!(place.space, Space::Param | Space::Const) => {
                Self::control(SHARED_LATENCY)
            }
            // Its passes depend on its addresses.
            Op::Load(_) | Op::Store(_) | Op::Atomic(..) | Op::Mbarrier(..) => {
                shared(1.0, SHARED_LATENCY)
            }
            Op::Image(_) => shared(LANES as f64 / SAMPLES_PER_CYCLE, TEXTURE_LATENCY),
            Op::Collective(Collective::Mma(mma)) => {
                let depth = mma.fragments(mma.c)[0].depth as f64;
                let products = f64::from(mma.m) * f64::from(mma.n) * depth;
                let pipe = if mma.a == Ty::F64 { Bound::Fp64 } else { Bound::Tensor };
                let halves = if mma.a == Ty::F64 { 0.5 } else { f64::from(mma.a.bits()) / 16.0 };
                Self::using(pipe, products * halves / LANES as f64, TENSOR_LATENCY)
            }
            Op::Collective(Collective::Distribute { .. }) | Op::Jump | Op::GiveWay => Self::FREE,
            Op::Collective(Collective::Sync) => Self::control(ALU_LATENCY),
            Op::Collective(Collective::Vote(_)) => Self::logic(1.0),
            Op::Collective(Collective::Reduce(_)) => shared(2.0, 43.0),
            Op::Collective(Collective::Match { .. }) => shared(4.0, 34.0),
            Op::Collective(_) => shared(1.0, SHARED_LATENCY),
            Op::Barrier(_) => shared(1.0, BARRIER_LATENCY),
            Op::Fence => shared(1.0, FENCE_LATENCY).opaque(),
            Op::Builtin(_) => Self::control(BUILTIN_LATENCY).opaque(),
            Op::Branch => Self::control(BRANCH_LATENCY),
            Op::Table | Op::Call(_) | Op::Return => {
                Self { issued: 3.0, ..Self::control(CALL_LATENCY) }
            }
            Op::ActiveMask | Op::Clock { .. } | Op::Sleep | Op::Trap | Op::Exit => {
                Self::control(1.0)
            }
        }
    }
}

/// The cycles that one warp-wide operation takes of an SM's `pipe`.
pub fn cycles_per_operation(pipe: Bound, chip: &Chip) -> f64 {
    let lanes = match pipe {
        Bound::Fp32 => chip.fp32_lanes.into(),
        Bound::Fp64 => chip.fp64_lanes.into(),
        Bound::Integer => chip.int_lanes.into(),
        Bound::SpecialFunctions => chip.special_lanes.into(),
        Bound::Tensor => chip.tensor_fmas.into(),
        Bound::Registers => OPERANDS_PER_CYCLE * SCHEDULERS * LANES as f64,
        Bound::Issue => SCHEDULERS * LANES as f64,
        _ => LANES as f64,
    };
    LANES as f64 / lanes.max(1.0)
}

fn special(count: f64) -> Cost {
    Cost { issued: count, ..Cost::using(Bound::SpecialFunctions, count, SPECIAL_LATENCY * count) }
}

fn integer(op: IntOp, instr: &Instr) -> Cost {
    let is_wide = instr.sources.iter().take(2).any(|source| source.ty.bits() == 64);
    let words = if is_wide { 2.0 } else { 1.0 };
    // Products go through half of the single-precision lanes, and twice for an upper half.
    let product = |issued: f64, passes: f64| Cost {
        issued,
        fp32: 2.0 * passes,
        ..Cost::control(ALU_LATENCY * passes.min(3.0))
    };
    // The assembler spreads sums and left shifts over both pipes.
    let either =
        |count: f64| Cost { fp32: 0.6 * count, integer: 0.6 * count, ..Cost::logic(count) };
    let source = |index: usize| instr.sources.get(index).map(|source| source.value);
    match op {
        IntOp::Move if matches!(source(0), Some(Value::Special(_))) => {
            Cost::control(SHARED_LATENCY)
        }
        IntOp::Move | IntOp::Pack | IntOp::Carry => Cost::FREE,
        // A comparison takes in another predicate.
        IntOp::And | IntOp::Or | IntOp::Xor if instr.ty == Ty::Pred => Cost::FREE,
        IntOp::Add | IntOp::Sub | IntOp::ShiftLeft => either(words),
        IntOp::Mul | IntOp::MulAdd if is_wide => {
            Cost { latency: 2.0 * ALU_LATENCY, ..product(3.0, 4.0) }
        }
        IntOp::Mul | IntOp::MulAdd if instr.ty.bits() == 64 => product(1.0, 1.5),
        IntOp::Mul | IntOp::MulAdd | IntOp::Dot { .. } => product(1.0, 1.0),
        IntOp::MulHigh if is_wide => product(6.0, 8.0),
        IntOp::MulHigh => product(1.0, 2.0),
        IntOp::Div | IntOp::Rem if matches!(source(1), Some(Value::Constant(_))) => {
            Cost::FREE.within(5.0 * words * words, 22.0 * words)
        }
        IntOp::Div | IntOp::Rem if is_wide => {
            Cost { fp32: 130.0, ..special(3.0).within(80.0, 280.0).opaque() }
        }
        IntOp::Div | IntOp::Rem if instr.ty.is_signed() => special(4.0).within(28.0, 150.0),
        IntOp::Div | IntOp::Rem => special(4.0).within(20.0, 140.0),
        IntOp::CountOnes
        | IntOp::LeadingZeros
        | IntOp::Reverse
        | IntOp::FindHighest { .. }
        | IntOp::FindNth => special(words),
        _ => Cost::logic(words),
    }
}

fn float(op: FloatOp, instr: &Instr) -> Cost {
    let from = instr.sources.first().map_or(instr.ty, |source| source.ty);
    let double = |count| Cost::using(Bound::Fp64, count, FP64_LATENCY);
    let flushes = matches!(instr.op, Op::Float(_, mode) if mode.flush);
    match op {
        // These are modifiers on the next instruction's operand.
        FloatOp::Neg | FloatOp::Abs => Cost::FREE,
        FloatOp::Div | FloatOp::Sqrt if from == Ty::F64 => {
            double(12.0).within(22.0, 125.0).opaque()
        }
        FloatOp::Div if instr.sources[0].reg().is_some() => {
            special(1.0).within(15.0, 60.0).opaque()
        }
        FloatOp::Div | FloatOp::Sqrt => special(1.0).within(12.0, 62.0).opaque(),
        FloatOp::Convert | FloatOp::Integral if from == Ty::F64 || instr.ty == Ty::F64 => {
            Cost { latency: SPECIAL_LATENCY, ..double(4.0) }
        }
        FloatOp::Convert if instr.ty.is_float() => Cost::logic(1.0),
        FloatOp::Convert | FloatOp::Integral => special(1.0),
        FloatOp::Approximate(Approximation::Sin | Approximation::Cos | Approximation::Div) => {
            Cost { issued: 2.0, fp32: 1.0, latency: SPECIAL_LATENCY + ALU_LATENCY, ..special(1.0) }
        }
        FloatOp::Approximate(Approximation::Tanh) => special(1.0),
        FloatOp::Approximate(_) if flushes => special(1.0),
        // A comparison and two guarded products scale a subnormal number.
        FloatOp::Approximate(_) => special(1.0).within(4.0, 40.0),
        _ if from == Ty::F64 => double(1.0),
        // Half precision has half the lanes.
        FloatOp::Add | FloatOp::Sub | FloatOp::Mul | FloatOp::Fma if from != Ty::F32 => {
            Cost { fp32: 2.0, ..Cost::control(ALU_LATENCY + 2.0) }
        }
        FloatOp::Add | FloatOp::Sub | FloatOp::Mul | FloatOp::Fma => {
            Cost { fp32: 1.0, ..Cost::control(ALU_LATENCY) }
        }
        _ => Cost::logic(1.0),
    }
}
