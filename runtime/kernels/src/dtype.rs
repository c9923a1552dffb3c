//! The types of elements, and how PTX spells them.

use strum::{Display, EnumString};

/// A type of element, under numpy's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Dtype {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Float16,
    Float32,
    Float64,
}

use Dtype::*;

impl Dtype {
    /// The size of one element.
    pub fn bytes(self) -> u64 {
        match self {
            Bool | Int8 | Uint8 => 1,
            Int16 | Uint16 | Float16 => 2,
            Int32 | Uint32 | Float32 => 4,
            Int64 | Uint64 | Float64 => 8,
        }
    }

    /// Whether it is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Float16 | Float32 | Float64)
    }

    pub(crate) fn is_signed_integer(self) -> bool {
        matches!(self, Int8 | Int16 | Int32 | Int64)
    }

    /// The type that holds one in a register.
    pub(crate) fn widened(self) -> Self {
        match self {
            Int8 | Int16 => Int32,
            Bool | Uint8 | Uint16 => Uint32,
            Float16 => Float32,
            wide => wide,
        }
    }

    /// The type in which many are added up. As in numpy, halves are rounded only at the end.
    pub(crate) fn accumulator(self) -> Self {
        if self == Float16 { Float32 } else { self }
    }

    pub(crate) fn ptx(self) -> &'static str {
        match self {
            Bool | Uint8 => "u8",
            Int8 => "s8",
            Int16 => "s16",
            Int32 => "s32",
            Int64 => "s64",
            Uint16 => "u16",
            Uint32 => "u32",
            Uint64 => "u64",
            Float16 => "f16",
            Float32 => "f32",
            Float64 => "f64",
        }
    }
}
