//! Floating-point instructions: the rule for every type and mode, and shortcuts through the host's
//! own arithmetic where that gives the same bits.

use super::approximate::{approximate, approximate_single};
use super::halves::half_lanes;
use super::{Exact, Format, Operands, each_lane};
use crate::ir::{FloatClass, FloatMode, FloatOp, Lanes, Ty, lanes_of};

/// Computes at least the lanes in `mask`. `from` is the sources' type, and `to` the result's.
pub fn float_lanes(
    (op, mode): (FloatOp, FloatMode),
    (from, to): (Ty, Ty),
    operands: &Operands,
    mask: u32,
    out: &mut Lanes,
) {
    let plain = mode == FloatMode::default();
    let only_flushes = mode == FloatMode { flush: true, ..FloatMode::default() };
    let single = |value: f32| u64::from(value.to_bits());
    let done = match (op, from, to) {
        (FloatOp::Approximate(function), Ty::F32, _) => {
            each_lane(operands, out, |a, b, _| approximate_single(function, mode.flush, a, b));
            true
        }
        (_, Ty::F32, Ty::F32 | Ty::Pred) if plain => single_lanes(op, operands, out),
        (_, Ty::F64, Ty::F64 | Ty::Pred) if plain => double_lanes(op, operands, out),
        (_, Ty::F32, Ty::F32 | Ty::Pred) if only_flushes => flushed_lanes(op, operands, out),
        (FloatOp::Convert, _, Ty::F32 | Ty::F64) if plain && !from.is_float() => {
            match (from.is_signed(), to) {
                (true, Ty::F32) => each_lane(operands, out, |a, _, _| single(a as i64 as f32)),
                (false, Ty::F32) => each_lane(operands, out, |a, _, _| single(a as f32)),
                (true, _) => each_lane(operands, out, |a, _, _| (a as i64 as f64).to_bits()),
                (false, _) => each_lane(operands, out, |a, _, _| (a as f64).to_bits()),
            }
            true
        }
        _ => plain && half_lanes(op, (from, to), operands, out),
    };
    if !done {
        let [a, b, c, _] = operands;
        for lane in lanes_of(mask) {
            out[lane] = evaluate_float(op, mode, from, to, [a[lane], b[lane], c[lane]]);
        }
    }
}

macro_rules! host_arithmetic {
    ($name:ident, $float:ty, $ty:expr) => {
        /// Returns whether the host has this operation.
        fn $name(op: FloatOp, operands: &Operands, out: &mut Lanes) -> bool {
            let nan = Format::of($ty).nan();
            let get = |bits: u64| <$float>::from_bits(bits as _);
            let put = |value: $float| if value.is_nan() { nan } else { value.to_bits().into() };
            match op {
                FloatOp::Add => each_lane(operands, out, |a, b, _| put(get(a) + get(b))),
                FloatOp::Sub => each_lane(operands, out, |a, b, _| put(get(a) - get(b))),
                FloatOp::Mul => each_lane(operands, out, |a, b, _| put(get(a) * get(b))),
                FloatOp::Div => each_lane(operands, out, |a, b, _| put(get(a) / get(b))),
                FloatOp::Sqrt => each_lane(operands, out, |a, _, _| put(get(a).sqrt())),
                FloatOp::Fma => {
                    each_lane(operands, out, |a, b, c| put(get(a).mul_add(get(b), get(c))));
                }
                FloatOp::Compare(comparison) => {
                    each_lane(operands, out, |a, b, _| comparison.holds(get(a), get(b)).into());
                }
                _ => return false,
            }
            true
        }
    };
}

host_arithmetic!(single_lanes, f32, Ty::F32);
host_arithmetic!(double_lanes, f64, Ty::F64);

/// [`single_lanes`] with `.ftz`. It gives up on a result that may have been rounded up from a
/// subnormal.
fn flushed_lanes(op: FloatOp, operands: &Operands, out: &mut Lanes) -> bool {
    const EXPONENT: u32 = f32::INFINITY.to_bits();
    let flush = |lanes: &mut Lanes| {
        for bits in lanes {
            let word = *bits as u32;
            *bits = if word & EXPONENT == 0 { word & 1 << 31 } else { word }.into();
        }
    };
    let mut operands = *operands;
    operands[..3].iter_mut().for_each(flush);
    let done = single_lanes(op, &operands, out);
    if !matches!(op, FloatOp::Compare(_)) {
        flush(out);
    }
    done && out.iter().all(|&bits| f32::from_bits(bits as u32).abs() != f32::MIN_POSITIVE)
}

/// Computes one lane.
pub fn evaluate_float(op: FloatOp, mode: FloatMode, from: Ty, to: Ty, sources: [u64; 3]) -> u64 {
    if let (Some(from), Some(to)) = (from.packed_element(), to.packed_element()) {
        let half =
            |shift| evaluate_float(op, mode, from, to, sources.map(|v| from.extend(v >> shift)));
        return half(0) | half(from.bits()) << to.bits();
    }
    if op == FloatOp::Convert {
        return convert(mode, from, to, sources[0]);
    }
    let format = Format::of(from);
    let [a, b, c] = if mode.flush { sources.map(|bits| format.flush(bits)) } else { sources };
    let (sign, rounding) = (format.sign_bit(), mode.rounding);
    let exact = |bits| format.decode(bits);
    let number = match op {
        FloatOp::Add => exact(a).plus(exact(b), rounding),
        FloatOp::Sub => exact(a).plus(exact(b ^ sign), rounding),
        FloatOp::Mul => exact(a).times(exact(b)),
        FloatOp::Fma => exact(a).times(exact(b)).plus(exact(c), rounding),
        FloatOp::Div => exact(a).over(exact(b)),
        FloatOp::Sqrt => exact(a).square_root(),
        FloatOp::Integral | FloatOp::Convert => exact(a).integral(rounding),
        // These two see, and give, only the upper word.
        FloatOp::Approximate(function) if from == Ty::F64 && mode.flush => {
            let result = approximate(function, f64::from_bits(a >> 32 << 32));
            return finish(format, mode, Exact::double(result)) >> 32 << 32;
        }
        FloatOp::Approximate(function) => Exact::double(approximate(function, format.to_f64(a))),
        FloatOp::Neg | FloatOp::Abs if format.is_nan(a) => Exact::Nan,
        FloatOp::Neg => return a ^ sign,
        FloatOp::Abs => return a & !sign,
        FloatOp::CopySign => return a & sign | b & !sign,
        FloatOp::Min | FloatOp::Max => return extreme(format, mode, a, b, op == FloatOp::Max),
        FloatOp::Test(class) => return is_of_class(format, class, a).into(),
        FloatOp::Compare(comparison) => {
            return comparison.holds(format.to_f64(a), format.to_f64(b)).into();
        }
    };
    finish(format, mode, number)
}

/// Rounds a result, and applies the modifiers that act on results.
fn finish(format: Format, mode: FloatMode, number: Exact) -> u64 {
    let bits = format.encode(number, mode.rounding);
    let sign = bits & format.sign_bit();
    match number {
        Exact::Nan if mode.saturate => 0,
        Exact::Nan => bits,
        _ if sign != 0 && (mode.saturate || mode.relu) => 0,
        _ if mode.flush && format.is_tiny(number, mode.rounding) => sign,
        _ if mode.saturate => bits.min(format.one()),
        _ if mode.finite => sign | format.magnitude(bits).min(format.greatest()),
        _ => bits,
    }
}

fn extreme(format: Format, mode: FloatMode, a: u64, b: u64, greatest: bool) -> u64 {
    let sign = format.sign_bit();
    let (new_sign, kept) = if mode.xor_sign { ((a ^ b) & sign, !sign) } else { (0, u64::MAX) };
    let (a, b) = (a & kept, b & kept);
    // In this order, negative zero is less than positive zero.
    let rank = |bits: u64| if bits & sign == 0 { bits as i64 } else { !((bits ^ sign) as i64) };
    let chosen = match (format.is_nan(a), format.is_nan(b)) {
        (false, false) if (rank(a) > rank(b)) == greatest => a,
        (false, false) => b,
        (true, false) if !mode.propagate_nan => b,
        (false, true) if !mode.propagate_nan => a,
        _ => return format.nan(),
    };
    chosen | new_sign
}

fn is_of_class(format: Format, class: FloatClass, bits: u64) -> bool {
    let magnitude = format.magnitude(bits);
    let subnormal = (1..format.least_normal()).contains(&magnitude);
    match class {
        FloatClass::Finite => magnitude < format.infinity(),
        FloatClass::Infinite => magnitude == format.infinity(),
        FloatClass::Number => !format.is_nan(bits),
        FloatClass::NotANumber => format.is_nan(bits),
        // PTX counts zeros as normal.
        FloatClass::Normal => magnitude < format.infinity() && !subnormal,
        FloatClass::Subnormal => subnormal,
    }
}

/// `cvt.rna.tf32.f32`, which the GPU does in integer arithmetic, NaNs and all.
fn to_tf32(mode: FloatMode, bits: u64) -> u64 {
    const UNIT: u64 = 1 << 13;
    let finite = |bits| is_of_class(Format::of(Ty::F32), FloatClass::Finite, bits);
    let rounded = (bits + if finite(bits) { UNIT / 2 } else { 0 }) & !(UNIT - 1);
    if mode.finite && !finite(rounded) { rounded - UNIT } else { rounded }
}

fn convert(mode: FloatMode, from: Ty, to: Ty, bits: u64) -> u64 {
    let keeps_payload = (from == Ty::F64 || to == Ty::F64) && !mode.saturate;
    let number = match from {
        Ty::F32 if to == Ty::Tf32 => return to_tf32(mode, bits),
        Ty::F32 if from == to && mode == FloatMode::default() => return bits,
        _ if keeps_payload && from.is_float() && to.is_float() && Format::of(from).is_nan(bits) => {
            return Format::of(to).quiet_nan_like(Format::of(from), bits);
        }
        // In conversions, `.ftz` applies to singles only.
        Ty::F32 if mode.flush => Format::of(from).decode(Format::of(from).flush(bits)),
        Ty::Bf16 if to == Ty::F32 && !mode.flush => return bits << 16,
        _ if from.is_float() => Format::of(from).decode(bits),
        _ => Exact::integer(from.number(bits)),
    };
    let mode = FloatMode { flush: mode.flush && to == Ty::F32, ..mode };
    if to.is_float() {
        finish(Format::of(to), mode, number)
    } else {
        to_integer(number.integral(mode.rounding), from, to)
    }
}

fn to_integer(whole: Exact, from: Ty, to: Ty) -> u64 {
    let (negative, magnitude) = match whole {
        Exact::Nan if from == Ty::F64 || to.bits() == 64 => return 1 << (to.bits() - 1),
        Exact::Nan => return 0,
        Exact::Infinite { negative } => (negative, i128::MAX),
        Exact::Finite { negative, significand, exponent } => {
            (negative, (significand as i128) << exponent.min(65))
        }
    };
    let (least, greatest) = to.range();
    (if negative { -magnitude } else { magnitude }).clamp(least, greatest) as u64
}
