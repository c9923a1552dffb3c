//! PTX's data types.

/// The type of an operand. `.bN` is the same as `.uN` here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Ty {
    Pred,
    B1,
    U2,
    S2,
    U4,
    S4,
    #[strum(serialize = "u8", serialize = "b8")]
    U8,
    #[strum(serialize = "u16", serialize = "b16")]
    U16,
    #[strum(serialize = "u32", serialize = "b32")]
    U32,
    #[strum(serialize = "u64", serialize = "b64")]
    U64,
    S8,
    S16,
    S32,
    S64,
    E4m3,
    E5m2,
    F16,
    Bf16,
    Tf32,
    F32,
    F64,
    E4m3x2,
    E5m2x2,
    F16x2,
    Bf16x2,
}

impl Ty {
    #[inline]
    pub const fn bits(self) -> u32 {
        use Ty::*;
        match self {
            Pred | B1 => 1,
            U2 | S2 => 2,
            U4 | S4 => 4,
            U8 | S8 | E4m3 | E5m2 => 8,
            U16 | S16 | F16 | Bf16 | E4m3x2 | E5m2x2 => 16,
            U32 | S32 | Tf32 | F32 | F16x2 | Bf16x2 => 32,
            U64 | S64 | F64 => 64,
        }
    }

    #[inline]
    pub const fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    #[inline]
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::S2 | Self::S4 | Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    #[inline]
    pub const fn is_float(self) -> bool {
        self as u8 >= Self::E4m3 as u8
    }

    /// The type of each half of a packed pair.
    pub const fn packed_element(self) -> Option<Self> {
        match self {
            Self::E4m3x2 => Some(Self::E4m3),
            Self::E5m2x2 => Some(Self::E5m2),
            Self::F16x2 => Some(Self::F16),
            Self::Bf16x2 => Some(Self::Bf16),
            _ => None,
        }
    }

    /// The smallest whole-byte integer type of at least `bits`.
    pub const fn integer(bits: u32, signed: bool) -> Self {
        match (bits, signed) {
            (0..=8, false) => Self::U8,
            (0..=8, true) => Self::S8,
            (9..=16, false) => Self::U16,
            (9..=16, true) => Self::S16,
            (17..=32, false) => Self::U32,
            (17..=32, true) => Self::S32,
            (_, false) => Self::U64,
            (_, true) => Self::S64,
        }
    }

    /// The low bits of `value` that this type holds, extended to 64 by its sign or by zeros.
    #[inline]
    pub const fn extend(self, value: u64) -> u64 {
        let spare = 64 - self.bits();
        if self.is_signed() {
            ((value << spare) as i64 >> spare) as u64
        } else {
            value << spare >> spare
        }
    }

    /// The least and greatest values of an integer type.
    pub const fn range(self) -> (i128, i128) {
        let values = 1 << self.bits();
        if self.is_signed() { (-values / 2, values / 2 - 1) } else { (0, values - 1) }
    }

    /// The number that an extended `value` of this integer type stands for.
    #[inline]
    pub const fn number(self, value: u64) -> i128 {
        if self.is_signed() { value as i64 as i128 } else { value as i128 }
    }
}
