//! `cvt` to or from a floating-point type.

use egpusim_codegen::Width::{W32, W64};
use egpusim_codegen::{self as codegen, Cond, Conversion, Float, Int, Outcomes, Value};
use smallvec::SmallVec;

use super::float::{Fpu, host_rounding};
use super::integer::Alu;
use super::operands::{Emitter, Vectors};
use crate::ir::{FloatMode, Instr, Rounding, Ty};

pub fn is_compiled(mode: FloatMode, from: Ty, to: Ty) -> bool {
    use Ty::{Bf16, F16, F32, F64, S32, Tf32, U32};
    let FloatMode { rounding, flush, saturate, .. } = mode;
    let is_word = |ty: Ty| !ty.is_float() && (8..=32).contains(&ty.bits());
    let is_plain = rounding == Rounding::NearestEven && !saturate;
    let has_form = match (from, to) {
        (F32, Tf32) => !flush && !saturate,
        (F32, F32) => rounding == Rounding::NearestEven,
        (F32 | F16, _) if is_word(to) => rounding != Rounding::NearestAway,
        (F64, S32 | U32) => rounding != Rounding::NearestAway && !flush,
        (F64, F32) | (Bf16, F32) => is_plain && !flush,
        (F32, F16 | Bf16 | F64) | (F16, F32) => is_plain,
        (_, F32 | F16) => is_plain && is_word(from),
        (_, F64) => is_plain && !from.is_float() && from.bits() >= 8,
        _ => false,
    };
    has_form && mode == FloatMode { rounding, flush, saturate, ..FloatMode::default() }
}

impl Emitter<'_> {
    pub fn convert(&self, mode: FloatMode, instr: &Instr) {
        let (g, source, to) = (self.g, instr.sources[0], instr.ty);
        let (from, singles, doubles) =
            (source.ty, Fpu(Alu { g, width: W32 }), Fpu(Alu { g, width: W64 }));
        let rounding = host_rounding(mode.rounding);
        let chunks = self.each_chunk(|chunk| -> SmallVec<[Value; 2]> {
            let raw = || g.splat(W32, self.raw(source, chunk));
            let single = || match from {
                Ty::F32 if mode.flush => singles.flush(raw()),
                Ty::F32 => raw(),
                Ty::F16 => g.convert(Conversion::HalfToSingle, raw()),
                Ty::Bf16 => singles.0.by(Int::Shl, raw(), 16),
                _ => singles.of_integer(self.words(source, chunk), from),
            };
            let word = match (from, to) {
                (Ty::F32, Ty::F64) => {
                    return [false, true]
                        .map(|high| g.convert(Conversion::SingleToDouble { high }, single()))
                        .into();
                }
                (Ty::S64 | Ty::U64, Ty::F64) => {
                    return doubles.of_long(self.doubles(source, chunk), from.is_signed()).into();
                }
                (_, Ty::F64) => {
                    return singles.0.to_doubles(self.words(source, chunk), from != Ty::U32).into();
                }
                (Ty::F64, Ty::F32) => g.singles_of(self.doubles(source, chunk)),
                (Ty::F64, _) => doubles.to_word(self.doubles(source, chunk), rounding, to),
                (_, Ty::Tf32) => {
                    let is_finite = singles.0.is(
                        singles.magnitude(raw()),
                        Cond::Lt,
                        f32::INFINITY.to_bits().into(),
                    );
                    singles.0.by(
                        Int::And,
                        singles.0.select(is_finite, singles.0.by(Int::Add, raw(), 1 << 12), raw()),
                        !0x1fff,
                    )
                }
                (_, Ty::F16 | Ty::Bf16) => singles.narrow(single(), to),
                (_, Ty::F32) if mode.saturate => singles.saturate(single()),
                (Ty::F16, Ty::F32) => self.settle_nan(instr, single()),
                (Ty::F32, Ty::F32) if mode.flush => singles.settle_nan(single()),
                (_, Ty::F32) => single(),
                _ => singles.to_integer(single(), rounding, to),
            };
            [word][..].into()
        });
        self.define_lanes(
            instr.destinations[0],
            to,
            &chunks.into_iter().flatten().collect::<Vectors>(),
        );
    }
}

impl Fpu<'_> {
    fn of_integer(self, words: Value, from: Ty) -> Value {
        let single = |words| self.0.g.convert(Conversion::IntToSingle, words);
        if from != Ty::U32 {
            return single(words);
        }
        let (high, low) = (self.0.by(Int::Shr, words, 16), self.0.by(Int::And, words, 0xffff));
        self.op(Float::Fma, &[single(high), self.number(65536.0), single(low)])
    }

    fn of_long(self, halves: [Value; 2], signed: bool) -> [Value; 2] {
        let [low, high] = self.0.g.unzip(halves);
        let (low, high) = (self.0.to_doubles(low, false), self.0.to_doubles(high, signed));
        [0, 1].map(|half| {
            self.op(Float::Fma, &[high[half], self.number((1u64 << 32) as f64), low[half]])
        })
    }

    /// A number out of range gives the nearest in range, and a NaN zero.
    fn to_integer(self, value: Value, rounding: codegen::Rounding, to: Ty) -> Value {
        let (alu, half_range) = (self.0, (1u32 << 31).into());
        let whole = if rounding == codegen::Rounding::Zero {
            value
        } else {
            self.op(Float::Round(rounding), &[value])
        };
        let word = |single| alu.g.convert(Conversion::SingleToInt, single);
        let reaches = |limit| {
            self.holds(whole, Outcomes { equal: true, ..Outcomes::GREATER }, self.number(limit))
        };
        if to == Ty::U32 {
            let upper = alu.by(
                Int::Xor,
                word(self.op(Float::Sub, &[whole, self.number(half_range)])),
                1 << 31,
            );
            let result = alu.select(
                reaches(half_range),
                upper,
                alu.select(reaches(0.0), word(whole), alu.constant(0)),
            );
            return alu.select(reaches(2.0 * half_range), alu.constant(u64::MAX), result);
        }
        let below = alu.select(self.is_nan(whole), alu.constant(0), alu.constant(1 << 31));
        let result = alu.select(reaches(-half_range), word(whole), below);
        alu.saturate(
            alu.select(reaches(half_range), alu.constant(i32::MAX as u64), result),
            Ty::S32,
            to,
        )
    }

    /// From doubles, where a NaN gives the top bit.
    fn to_word(self, halves: [Value; 2], rounding: codegen::Rounding, to: Ty) -> Value {
        let (least, greatest) = to.range();
        let [least, greatest] = [least, greatest].map(|limit| self.number(limit as f64));
        self.0.to_words(halves.map(|value| {
            let whole = self.op(Float::Round(rounding), &[value]);
            let raised = self.0.select(self.holds(whole, Outcomes::LESS, least), least, whole);
            let clamped =
                self.0.select(self.holds(whole, Outcomes::GREATER, greatest), greatest, raised);
            self.0.select(self.is_nan(whole), self.number((1u32 << 31).into()), clamped)
        }))
    }
}
