//! Floating point in software, for every format and rounding that the host lacks.
//!
//! Operations give an [`Exact`] number, which is then rounded once.

use crate::ir::{Rounding, Ty};
use crate::syntax::Literal;

/// A binary floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
}

/// A number before rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exact {
    /// `significand × 2^exponent`. Where bits were lost far below any format's precision, the
    /// lowest is set.
    Finite {
        negative: bool,
        significand: u128,
        exponent: i32,
    },
    Infinite {
        negative: bool,
    },
    Nan,
}

use Exact::{Finite, Infinite, Nan};

impl Format {
    /// It has no infinities, and only its all-ones magnitude is a NaN.
    const E4M3: Self = Self { exponent_bits: 4, fraction_bits: 3 };
    const F64: Self = Self { exponent_bits: 11, fraction_bits: 52 };

    /// The format of a scalar floating-point type.
    #[inline]
    pub const fn of(ty: Ty) -> Self {
        let (exponent_bits, fraction_bits) = match ty {
            Ty::E4m3 => return Self::E4M3,
            Ty::E5m2 => (5, 2),
            Ty::F16 => (5, 10),
            Ty::Bf16 => (8, 7),
            Ty::Tf32 | Ty::F32 => (8, 23),
            _ => return Self::F64,
        };
        Self { exponent_bits, fraction_bits }
    }

    #[inline]
    pub const fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    #[inline]
    pub const fn infinity(self) -> u64 {
        self.sign_bit() - self.least_normal()
    }

    #[inline]
    pub const fn least_normal(self) -> u64 {
        1 << self.fraction_bits
    }

    pub fn greatest(self) -> u64 {
        if self == Self::E4M3 { self.sign_bit() - 2 } else { self.infinity() - 1 }
    }

    pub const fn one(self) -> u64 {
        (self.bias() as u64) << self.fraction_bits
    }

    /// The NaN that the GPU's arithmetic produces.
    #[inline]
    pub fn nan(self) -> u64 {
        if self == Self::F64 { 0xfff8 << 48 } else { self.sign_bit() - 1 }
    }

    /// A quiet NaN with the sign and leading payload of one in another format.
    pub fn quiet_nan_like(self, other: Self, bits: u64) -> u64 {
        let payload = bits << (64 - other.fraction_bits) >> (64 - self.fraction_bits);
        let sign = if bits & other.sign_bit() == 0 { 0 } else { self.sign_bit() };
        sign | self.infinity() | self.least_normal() >> 1 | payload
    }

    const fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    #[inline]
    pub const fn magnitude(self, bits: u64) -> u64 {
        bits & (self.sign_bit() - 1)
    }

    #[inline]
    pub fn is_nan(self, bits: u64) -> bool {
        self.magnitude(bits) > self.greatest() + u64::from(self != Self::E4M3)
    }

    /// Subnormals become zeros of the same sign.
    #[inline]
    pub const fn flush(self, bits: u64) -> u64 {
        if self.magnitude(bits) < self.least_normal() { bits & self.sign_bit() } else { bits }
    }

    pub fn decode(self, bits: u64) -> Exact {
        let (negative, magnitude) = (bits & self.sign_bit() != 0, self.magnitude(bits));
        if magnitude > self.greatest() {
            return if self.is_nan(bits) { Nan } else { Infinite { negative } };
        }
        let biased = (magnitude >> self.fraction_bits).max(1);
        let significand = (magnitude - ((biased - 1) << self.fraction_bits)).into();
        let exponent = biased as i32 - self.bias() - self.fraction_bits as i32;
        Finite { negative, significand, exponent }
    }

    /// Every format fits in a double exactly.
    pub fn to_f64(self, bits: u64) -> f64 {
        f64::from_bits(Self::F64.encode(self.decode(bits), Rounding::NearestEven))
    }

    pub fn encode(self, number: Exact, rounding: Rounding) -> u64 {
        let sign = |negative| if negative { self.sign_bit() } else { 0 };
        let (negative, significand, exponent) = match number {
            Nan => return self.nan(),
            Infinite { negative } => return sign(negative) | (self.greatest() + 1),
            Finite { negative, significand: 0, .. } => return sign(negative),
            Finite { negative, significand, exponent } => (negative, significand, exponent),
        };
        let biased = (exponent + significand.ilog2() as i32 + self.bias()).max(1);
        let unit = biased - self.bias() - self.fraction_bits as i32;
        let rounded = shift_rounding(significand, unit - exponent, negative, rounding);
        // A carry out of the fraction raises the exponent, as it should.
        let magnitude = (((biased - 1) as u128) << self.fraction_bits) + rounded;
        let stays_finite = match rounding {
            Rounding::NearestEven | Rounding::NearestAway => false,
            Rounding::Zero => true,
            Rounding::Down => !negative,
            Rounding::Up => negative,
        };
        let limit = self.greatest() + u64::from(!stays_finite);
        sign(negative) | magnitude.min(limit.into()) as u64
    }

    /// Whether `number` is below the least normal once rounded as if exponents had no limit.
    pub fn is_tiny(self, number: Exact, rounding: Rounding) -> bool {
        let Finite { negative, significand, exponent } = number else { return false };
        let doubled =
            self.encode(Finite { negative, significand, exponent: exponent + 1 }, rounding);
        self.magnitude(doubled) < 2 * self.least_normal()
    }
}

/// `value / 2^shift`, rounded to a whole number.
fn shift_rounding(value: u128, shift: i32, negative: bool, rounding: Rounding) -> u128 {
    if shift <= 0 {
        return value << -shift;
    }
    // Two bits below the result are enough: the half, and whether anything is below that.
    let guarded = if shift == 1 { value << 1 } else { shift_sticky(value, shift as u32 - 2) };
    let (whole, rest) = (guarded >> 2, guarded & 3);
    let up = match rounding {
        Rounding::NearestEven => rest + (whole & 1) > 2,
        Rounding::NearestAway => rest >= 2,
        Rounding::Zero => false,
        Rounding::Down => negative && rest != 0,
        Rounding::Up => !negative && rest != 0,
    };
    whole + u128::from(up)
}

fn shift_sticky(value: u128, shift: u32) -> u128 {
    let kept = value.unbounded_shr(shift);
    kept | u128::from(kept.unbounded_shl(shift) != value)
}

/// The same number with its highest bit at `top`.
fn normalise(significand: u128, exponent: i32, top: u32) -> (u128, i32) {
    let shift = top - significand.ilog2();
    (significand << shift, exponent - shift as i32)
}

impl Exact {
    pub fn integer(value: i128) -> Self {
        Finite { negative: value < 0, significand: value.unsigned_abs(), exponent: 0 }
    }

    pub fn double(value: f64) -> Self {
        Format::F64.decode(value.to_bits())
    }

    fn is_negative(self) -> bool {
        matches!(self, Finite { negative: true, .. } | Infinite { negative: true })
    }

    fn is_zero(self) -> bool {
        matches!(self, Finite { significand: 0, .. })
    }

    /// The nearest whole number in the direction of `rounding`.
    pub fn integral(self, rounding: Rounding) -> Self {
        match self {
            Finite { negative, significand, exponent: exponent @ ..0 } => {
                let significand = shift_rounding(significand, -exponent, negative, rounding);
                Finite { negative, significand, exponent: 0 }
            }
            _ => self,
        }
    }

    pub fn times(self, other: Self) -> Self {
        let negative = self.is_negative() != other.is_negative();
        match (self, other) {
            (
                Finite { significand: a, exponent: a_exponent, .. },
                Finite { significand: b, exponent: b_exponent, .. },
            ) => Finite { negative, significand: a * b, exponent: a_exponent + b_exponent },
            (Nan, _) | (_, Nan) => Nan,
            _ if self.is_zero() || other.is_zero() => Nan,
            _ => Infinite { negative },
        }
    }

    /// `rounding` decides the sign of an exact zero.
    pub fn plus(self, other: Self, rounding: Rounding) -> Self {
        let opposed = self.is_negative() != other.is_negative();
        let cancelled =
            Finite { negative: rounding == Rounding::Down, significand: 0, exponent: 0 };
        match (self, other) {
            (Nan, _) | (_, Nan) => Nan,
            (Infinite { .. }, Infinite { .. }) if opposed => Nan,
            (infinite @ Infinite { .. }, _) | (_, infinite @ Infinite { .. }) => infinite,
            _ if self.is_zero() && other.is_zero() && opposed => cancelled,
            (Finite { significand: 0, .. }, rest) | (rest, Finite { significand: 0, .. }) => rest,
            (
                Finite { negative: a_negative, significand: a, exponent: a_exponent },
                Finite { negative: b_negative, significand: b, exponent: b_exponent },
            ) => {
                let (a, a_exponent) = normalise(a, a_exponent, 124);
                let (b, b_exponent) = normalise(b, b_exponent, 124);
                let exponent = a_exponent.max(b_exponent);
                let align = |value, own: i32, negative| {
                    let value = shift_sticky(value, (exponent - own) as u32) as i128;
                    if negative { -value } else { value }
                };
                match align(a, a_exponent, a_negative) + align(b, b_exponent, b_negative) {
                    0 => cancelled,
                    sum => Finite { negative: sum < 0, significand: sum.unsigned_abs(), exponent },
                }
            }
        }
    }

    pub fn over(self, other: Self) -> Self {
        let negative = self.is_negative() != other.is_negative();
        match (self, other) {
            (Nan, _) | (_, Nan) | (Infinite { .. }, Infinite { .. }) => Nan,
            _ if self.is_zero() && other.is_zero() => Nan,
            (Infinite { .. }, _) | (_, Finite { significand: 0, .. }) => Infinite { negative },
            (Finite { significand: 0, .. }, _) | (_, Infinite { .. }) => {
                Finite { negative, significand: 0, exponent: 0 }
            }
            (
                Finite { significand: a, exponent: a_exponent, .. },
                Finite { significand: b, exponent: b_exponent, .. },
            ) => {
                let (a, a_exponent) = normalise(a, a_exponent, 124);
                let significand = (a / b) | u128::from(a % b != 0);
                Finite { negative, significand, exponent: a_exponent - b_exponent }
            }
        }
    }

    pub fn square_root(self) -> Self {
        match self {
            _ if self.is_zero() => self,
            _ if self.is_negative() => Nan,
            Finite { significand, exponent, .. } => {
                let (square, exponent) = normalise(significand, exponent, 124);
                let square = square << (exponent & 1);
                let root = square.isqrt();
                let significand = root | u128::from(root * root != square);
                Finite { negative: false, significand, exponent: exponent >> 1 }
            }
            _ => self,
        }
    }
}

/// The bits of a literal where an operand of type `ty` is expected.
pub(crate) fn literal_bits(literal: Literal, ty: Ty) -> u64 {
    let convert = |number| Format::of(ty).encode(number, Rounding::NearestEven);
    match (literal, ty) {
        (Literal::Integer(value), Ty::Pred) => (value != 0).into(),
        (Literal::Integer(value), Ty::F32 | Ty::F64) => {
            convert(Exact::integer((value as i64).into()))
        }
        (Literal::Single(bits), Ty::F16 | Ty::Bf16 | Ty::F64) => {
            convert(Format::of(Ty::F32).decode(bits.into()))
        }
        (Literal::Double(bits), Ty::F16 | Ty::Bf16 | Ty::F32) => {
            convert(Format::of(Ty::F64).decode(bits))
        }
        (Literal::Double(bits), Ty::U32) => (f64::from_bits(bits) as f32).to_bits().into(),
        (Literal::Single(bits), _) => bits.into(),
        (Literal::Integer(bits) | Literal::Double(bits), _) => bits,
    }
}
