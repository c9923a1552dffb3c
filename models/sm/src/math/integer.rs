//! Integer arithmetic and logic, on values extended to 64 bits.

use super::{Operands, bits, each_lane};
use crate::ir::{IntOp, Lanes, Ty};

/// Computes every lane. `from` is the type of the first source, and `to` that of the result.
pub fn integer_lanes(op: IntOp, from: Ty, to: Ty, operands: &Operands, out: &mut Lanes) {
    macro_rules! lanes {
        (|$a:pat_param, $b:pat_param, $c:pat_param| $result:expr) => {
            each_lane(operands, out, |$a, $b, $c| $result)
        };
    }
    let width = from.bits();
    // Flipping the top bit of signed values makes unsigned comparison right for both kinds.
    let bias = u64::from(from.is_signed()) << 63;
    let unsigned = u64::MAX >> (64 - width);
    match op {
        IntOp::Move => *out = operands[0],
        IntOp::Saturate => {
            let (least, greatest) = to.range();
            lanes!(|a, _, _| from.number(a).clamp(least, greatest) as u64);
        }
        IntOp::Add => lanes!(|a, b, _| a.wrapping_add(b)),
        IntOp::Sub => lanes!(|a, b, _| a.wrapping_sub(b)),
        IntOp::Mul => lanes!(|a, b, _| a.wrapping_mul(b)),
        IntOp::MulHigh => {
            lanes!(|a, b, _| (from.number(a).wrapping_mul(from.number(b)) >> width) as u64);
        }
        IntOp::MulAdd => lanes!(|a, b, c| a.wrapping_mul(b).wrapping_add(c)),
        IntOp::Div => lanes!(|a, b, _| divide(a, b, from.is_signed()).0),
        IntOp::Rem => lanes!(|a, b, _| divide(a, b, from.is_signed()).1),
        IntOp::Min => lanes!(|a, b, _| (a ^ bias).min(b ^ bias) ^ bias),
        IntOp::Max => lanes!(|a, b, _| (a ^ bias).max(b ^ bias) ^ bias),
        IntOp::Abs => lanes!(|a, _, _| (a as i64).unsigned_abs()),
        IntOp::AbsDiffAdd => lanes!(|a, b, c| (a ^ bias).abs_diff(b ^ bias).wrapping_add(c)),
        IntOp::Carry => {
            lanes!(|a, b, c| ((u128::from(a) + u128::from(b) + u128::from(c)) >> width) as u64);
        }
        IntOp::And => lanes!(|a, b, _| a & b),
        IntOp::Or => lanes!(|a, b, _| a | b),
        IntOp::Xor => lanes!(|a, b, _| a ^ b),
        IntOp::Lookup(table) => lanes!(|a, b, c| bits::look_up(table, a, b, c)),
        IntOp::ShiftLeft => lanes!(|a, b, _| a.unbounded_shl(b as u32)),
        IntOp::ShiftRight if from.is_signed() => lanes!(|a, b, _| (a as i64 >> b.min(63)) as u64),
        IntOp::ShiftRight => lanes!(|a, b, _| a.unbounded_shr(b as u32)),
        IntOp::Funnel { left, clamp } => lanes!(|a, b, c| bits::funnel(a, b, c, left, clamp)),
        IntOp::Pack => lanes!(|a, b, _| a | b.unbounded_shl(width)),
        IntOp::Select => lanes!(|a, b, c| if c != 0 { a } else { b }),
        IntOp::Compare(comparison) => lanes!(|a, b, _| comparison.holds(a ^ bias, b ^ bias).into()),
        IntOp::CountOnes => lanes!(|a, _, _| (a & unsigned).count_ones().into()),
        IntOp::LeadingZeros => {
            lanes!(|a, _, _| ((a & unsigned).leading_zeros() + width - 64).into())
        }
        IntOp::Reverse => lanes!(|a, _, _| a.reverse_bits() >> (64 - width)),
        IntOp::FindHighest { shift_amount } => {
            lanes!(|a, _, _| bits::find_highest(a, from, shift_amount));
        }
        IntOp::FindNth => lanes!(|a, b, c| bits::find_nth(a as u32, b as u32, c as i32)),
        IntOp::Extract => lanes!(|a, b, c| bits::extract(a, b, c, from)),
        IntOp::Insert => {
            let [a, b, c, d] = operands;
            *out =
                std::array::from_fn(|lane| bits::insert(a[lane], b[lane], c[lane], d[lane], from));
        }
        IntOp::Extend { clamp } => lanes!(|a, b, _| bits::extend(a, b, from, clamp)),
        IntOp::BitMask { clamp } => lanes!(|a, b, _| bits::mask(a, b, clamp)),
        IntOp::Permute(mode) => lanes!(|a, b, c| bits::permute(a, b, c, mode)),
        IntOp::Dot { a: left, b: right } => {
            lanes!(|a, b, c| dot(a, left, b, right).wrapping_add(c))
        }
    }
}

/// The quotient and remainder. Division by zero gives all ones for both, as an H100 does.
fn divide(a: u64, b: u64, signed: bool) -> (u64, u64) {
    match (b, signed) {
        (0, _) => (u64::MAX, u64::MAX),
        (_, false) => (a / b, a % b),
        (_, true) => {
            let (a, b) = (a as i64, b as i64);
            (a.wrapping_div(b) as u64, a.wrapping_rem(b) as u64)
        }
    }
}

fn dot(a: u64, left: Ty, b: u64, right: Ty) -> u64 {
    let product = |index: u32| {
        left.extend(a >> (index * left.bits())).wrapping_mul(right.extend(b >> (index * 8)))
    };
    (0..32 / left.bits()).map(product).fold(0, u64::wrapping_add)
}
