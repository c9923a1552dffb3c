//! NCCL's routine. The rest of a collective is copies.

use serde::{Deserialize, Serialize};

use super::Pointer;

/// What NCCL can reduce, in its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::FromRepr)]
pub enum Number {
    I8,
    U8,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
    Bf16,
}

impl Number {
    /// The size of one.
    pub fn bytes(self) -> u64 {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

/// NCCL's operators, in its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::FromRepr)]
pub enum Operator {
    Sum,
    Product,
    Max,
    Min,
    Average,
}

/// Reduces several arrays to one, element by element and in the order given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Combine {
    pub number: Number,
    pub operator: Operator,
    pub len: u32,
    pub from: Vec<Pointer>,
    pub to: Pointer,
}
