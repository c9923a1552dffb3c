//! What lane-wise instructions compute. The interpreter calls it; the JIT must agree with it.

mod approximate;
mod bits;
mod float;
mod halves;
mod integer;

#[cfg(feature = "jit")]
pub use approximate::{EXP2_LIMIT, EXP2_SERIES, LOG2_FLOOR, LOG2_SERIES, ROUNDER, SUBNORMAL_BITS};
pub use egpusim_ptx::float::{Exact, Format};
pub use float::{evaluate_float, float_lanes};
pub use halves::widen;
pub use integer::integer_lanes;

use crate::ir::{AtomicOp, FloatMode, FloatOp, Lanes, Ty};

/// The sources of an instruction, each extended by its type. Those that it lacks hold anything.
pub type Operands = [Lanes; 4];

#[inline(always)]
fn each_lane(operands: &Operands, out: &mut Lanes, operation: impl Fn(u64, u64, u64) -> u64) {
    let [a, b, c, _] = operands;
    for (lane, out) in out.iter_mut().enumerate() {
        *out = operation(a[lane], b[lane], c[lane]);
    }
}

/// What an atomic leaves in memory. `flush` says whether subnormal singles count as zero.
#[inline]
pub fn atomic_update(op: AtomicOp, ty: Ty, flush: bool, [old, b, c]: [u64; 3]) -> u64 {
    let less = || ty.number(old) < ty.number(b);
    match op {
        AtomicOp::Add if ty.is_float() => {
            let mode = FloatMode { flush: flush && ty == Ty::F32, ..FloatMode::default() };
            evaluate_float(FloatOp::Add, mode, ty, ty, [old, b, 0])
        }
        AtomicOp::Add => old.wrapping_add(b),
        AtomicOp::Min if less() => old,
        AtomicOp::Max if !less() => old,
        AtomicOp::Min | AtomicOp::Max | AtomicOp::Exch => b,
        AtomicOp::And => old & b,
        AtomicOp::Or => old | b,
        AtomicOp::Xor => old ^ b,
        AtomicOp::Inc if old >= b => 0,
        AtomicOp::Inc => old + 1,
        AtomicOp::Dec if old == 0 || old > b => b,
        AtomicOp::Dec => old - 1,
        AtomicOp::Cas if old == b => c,
        AtomicOp::Cas => old,
    }
}
