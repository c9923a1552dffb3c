//! Shortcuts for `f16` and `bf16` through the host's singles. They give the bits of [`super::soft`].

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::Operands;
use crate::ir::{FloatOp, LANES, Lanes, Ty};

type Singles = [f32; LANES];

/// Computes an instruction with no modifiers, and returns whether it has a shortcut.
pub fn half_lanes(op: FloatOp, (from, to): (Ty, Ty), operands: &Operands, out: &mut Lanes) -> bool {
    let element = from.packed_element().unwrap_or(from);
    let is_half = |ty| matches!(ty, Ty::F16 | Ty::Bf16);
    match op {
        FloatOp::Convert if from == Ty::F32 && is_half(to) => {
            *out = narrow(to, operands[0].map(|bits| f32::from_bits(bits as u32)));
        }
        FloatOp::Convert if (from, to) == (Ty::F16, Ty::F32) => {
            let bits = |value: f32| if value.is_nan() { i32::MAX as u32 } else { value.to_bits() };
            *out = widen(from, &operands[0], 0).map(|value| bits(value).into());
        }
        FloatOp::Add | FloatOp::Sub | FloatOp::Mul | FloatOp::Fma
            if is_half(element) && from == to =>
        {
            *out = [0; LANES];
            for shift in (0..from.bits()).step_by(16) {
                let operand = |index: usize| widen(element, &operands[index], shift);
                let (b, c) = match op {
                    FloatOp::Add => ([1.0; LANES], operand(1)),
                    FloatOp::Sub => ([1.0; LANES], operand(1).map(|value| -value)),
                    FloatOp::Mul => (operand(1), [-0.0; LANES]),
                    _ => (operand(1), operand(2)),
                };
                let a = operand(0);
                let sums = std::array::from_fn(|lane| fma_to_odd(a[lane], b[lane], c[lane]));
                for (out, half) in out.iter_mut().zip(narrow(element, sums)) {
                    *out |= half << shift;
                }
            }
        }
        _ => return false,
    }
    true
}

pub fn widen(ty: Ty, lanes: &Lanes, shift: u32) -> Singles {
    let halves = lanes.map(|bits| (bits >> shift) as u16);
    if ty == Ty::Bf16 {
        return halves.map(|bits| f32::from_bits(u32::from(bits) << 16));
    }
    let mut singles = [0.0; LANES];
    halves.map(f16::from_bits).convert_to_f32_slice(&mut singles);
    singles
}

fn narrow(ty: Ty, singles: Singles) -> Lanes {
    let halves = if ty == Ty::Bf16 {
        singles.map(|value| bf16::from_f32(value).to_bits())
    } else {
        let mut halves = [f16::ZERO; LANES];
        halves.convert_from_f32_slice(&singles);
        halves.map(f16::to_bits)
    };
    std::array::from_fn(|lane| if singles[lane].is_nan() { 0x7fff } else { halves[lane].into() })
}

/// An inexact result gets an odd last bit, so that rounding it again is like rounding only once.
#[inline(always)]
fn fma_to_odd(a: f32, b: f32, c: f32) -> f32 {
    // The product is exact, and Knuth's two-sum finds what the addition loses.
    let (product, addend) = (f64::from(a) * f64::from(b), f64::from(c));
    let sum = product + addend;
    let addend_part = sum - product;
    let lost = (product - (sum - addend_part)) + (addend - addend_part);
    let nearest = sum as f32;
    let excess = (sum - f64::from(nearest) + lost) * 1f64.copysign(sum);
    let (too_small, too_large) = (u32::from(excess > 0.0), u32::from(excess < 0.0));
    f32::from_bits((nearest.to_bits() - too_large) | too_small | too_large)
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use crate::ir::FloatOp::{Add, Convert, Div, Fma, Mul, Sqrt, Sub};
    use crate::ir::{FloatMode, LANES, Ty};
    use crate::math::{evaluate_float, float_lanes};

    #[test]
    fn every_shortcut_gives_the_bits_of_the_rule() {
        let mut forms = vec![(Convert, Ty::F16, Ty::F32, false)];
        forms.extend([Ty::F16, Ty::Bf16].map(|to| (Convert, Ty::F32, to, false)));
        for from in [Ty::S32, Ty::U64] {
            forms.extend([Ty::F32, Ty::F64].map(|to| (Convert, from, to, false)));
        }
        for ty in [Ty::F16, Ty::Bf16, Ty::F16x2, Ty::Bf16x2] {
            forms.extend([Add, Sub, Mul, Fma].map(|op| (op, ty, ty, false)));
        }
        forms.extend([Add, Sub, Mul, Fma, Div, Sqrt].map(|op| (op, Ty::F32, Ty::F32, true)));
        let special =
            [0, 1, 0x7f_ffff, 0x80_0000, 0x3f7f_ffff, 0x3f80_0000, 0x7f80_7c00, 0x3c00_0080];
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        for (op, from, to, flush) in forms.into_iter().cycle().take(12_000) {
            // Few bits set make ties and exact cancellations likely.
            let mut value = |_| {
                let [dense, mask] = rng.random::<[u64; 2]>();
                let choices =
                    [dense, dense & mask, special[mask as usize % 8] ^ (dense & 0x8000_8000)];
                from.extend(choices[rng.random_range(0..3)])
            };
            let operands = [(); 4].map(|()| std::array::from_fn(&mut value));
            let (mode, mut got) = (FloatMode { flush, ..FloatMode::default() }, [0; LANES]);
            float_lanes((op, mode), (from, to), &operands, u32::MAX, &mut got);
            for (lane, got) in got.into_iter().enumerate() {
                let sources = [0, 1, 2].map(|index| operands[index][lane]);
                let expected = evaluate_float(op, mode, from, to, sources);
                assert_eq!(got, expected, "{op:?} {from:?} of {sources:x?}");
            }
        }
    }
}
