//! What graphs are made of. Comments give a node's arguments as `a, b, c, d`.

use smallvec::SmallVec;

/// The result of a node of one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub(crate) u32);

/// A place in a program's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(pub(crate) u32);

/// The kind of register that holds a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bank {
    /// 64 bits. The result of a 32-bit operation has zeros above it.
    Scalar,
    Vector,
    /// A bit for each lane, on targets that [have them](crate::Target::has_masks).
    Mask,
}

/// The size of a scalar, or of a vector's lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Width {
    W32,
    W64,
}

impl Width {
    pub const fn bits(self) -> u32 {
        match self {
            Self::W32 => 32,
            Self::W64 => 64,
        }
    }

    pub const fn ones(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }
}

/// Scalars that stay in registers from graph to graph, and across calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pinned {
    /// The function's argument. It starts with [room for spills](crate::SPILL_BYTES).
    Frame,
    Registers,
    Seat,
    Mask,
    Used,
}

/// What is known of the memory that an address points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Area {
    /// A graph reaches any byte of it from one base only, and no call changes what the graph reads.
    Private,
    /// The same, and no call looks at it either, so a store can be made as soon as its value is there.
    Registers,
    /// Anything may alias it, and other threads may write it. It is read once for each load.
    Shared,
}

#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub base: Value,
    pub offset: i32,
    pub area: Area,
}

impl Address {
    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as i32, ..self }
    }
}

/// A comparison of integers. The last four are unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cond {
    Eq,
    Ne,
    Lt,
    Ge,
    Le,
    Gt,
    Below,
    AboveEq,
    BelowEq,
    Above,
}

impl Cond {
    pub const fn negated(self) -> Self {
        use Cond::*;
        [Ne, Eq, Ge, Lt, Gt, Le, AboveEq, Below, Above, BelowEq][self as usize]
    }

    /// The same test, with its operands exchanged.
    pub const fn swapped(self) -> Self {
        use Cond::*;
        [Eq, Ne, Gt, Le, Ge, Lt, Above, BelowEq, AboveEq, Below][self as usize]
    }

    pub const fn is_unsigned(self) -> bool {
        self as u8 >= Self::Below as u8
    }

    pub fn holds(self, width: Width, a: u64, b: u64) -> bool {
        use Cond::*;
        let spare = 64 - width.bits();
        let bias = if self.is_unsigned() { 0 } else { 1 << 63 };
        let order = ((a << spare) ^ bias).cmp(&((b << spare) ^ bias));
        match self {
            Eq => order.is_eq(),
            Ne => order.is_ne(),
            Lt | Below => order.is_lt(),
            Ge | AboveEq => order.is_ge(),
            Le | BelowEq => order.is_le(),
            Gt | Above => order.is_gt(),
        }
    }
}

/// An operation on two integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Int {
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
    /// `a & !b`.
    AndNot,
    /// For a scalar, `b` must be less than the width. For a vector it can be anything, as a
    /// whole unsigned lane, and shifts everything out.
    Shl,
    Shr,
    Sar,
    Min {
        signed: bool,
    },
    Max {
        signed: bool,
    },
    /// Scalars only. `b` must be neither 0 nor all ones.
    Div {
        signed: bool,
    },
    Rem {
        signed: bool,
    },
    /// Vectors only: the 64-bit products of the low halves of 64-bit lanes.
    MulLow {
        signed: bool,
    },
    /// Vectors only: the sum of the products of the two signed halves of each 32-bit lane.
    MulPairs,
    /// Vectors only: each byte of `b` chooses one of the same 16 bytes of `a`. 0x80 chooses zero.
    ShuffleBytes,
}

impl Int {
    pub const fn commutes(self) -> bool {
        use Int::*;
        matches!(
            self,
            Add | Mul | And | Or | Xor | Min { .. } | Max { .. } | MulLow { .. } | MulPairs
        )
    }
}

/// A count of a scalar's bits. Zero has as many zeros as its width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Count {
    Ones,
    LeadingZeros,
    TrailingZeros,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    Nearest,
    Down,
    Up,
    Zero,
}

/// An IEEE operation on vectors. Which NaN it gives depends on the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Float {
    Add,
    Sub,
    Mul,
    Div,
    Sqrt,
    /// `a * b + c`.
    Fma,
    /// To a whole number.
    Round(Rounding),
}

/// The outcomes for which a comparison of floating-point numbers holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Outcomes {
    pub less: bool,
    pub equal: bool,
    pub greater: bool,
    pub unordered: bool,
}

impl Outcomes {
    const NONE: Self = Self { less: false, equal: false, greater: false, unordered: false };
    pub const LESS: Self = Self { less: true, ..Self::NONE };
    pub const EQUAL: Self = Self { equal: true, ..Self::NONE };
    pub const GREATER: Self = Self { greater: true, ..Self::NONE };
    pub const UNORDERED: Self = Self { unordered: true, ..Self::NONE };
}

/// Those with `high` make 64-bit lanes of the lower or upper half of a vector's 32-bit ones.
/// Integers are signed, and results round to the nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Conversion {
    IntToSingle,
    /// Truncates. A number out of range gives anything.
    SingleToInt,
    /// From the low 16 bits of each lane. A NaN gives any NaN.
    HalfToSingle,
    /// With zeros above. A NaN is made quiet, and keeps what it can.
    SingleToHalf,
    /// The same, and back.
    ThroughHalf,
    Widen {
        signed: bool,
        high: bool,
    },
    IntToDouble {
        high: bool,
    },
    /// A NaN is made quiet, and keeps its payload.
    SingleToDouble {
        high: bool,
    },
    /// `a` gives the lower lanes and `b` the upper. A NaN is made quiet, and keeps what it can.
    DoublesToSingles,
}

/// What a load or a store moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// A store ignores the sign.
    Scalar {
        bytes: u8,
        signed: bool,
    },
    Vector,
    /// 1 or 2 bytes for each 32-bit lane, with zeros above.
    Narrow {
        bytes: u8,
    },
    /// Loads only: one element for every lane.
    Splat(Width),
    /// Spills only.
    Mask,
}

impl Form {
    pub const POINTER: Self = Self::Scalar { bytes: 8, signed: false };

    pub fn bytes(self, lanes: usize) -> i32 {
        match self {
            Self::Scalar { bytes, .. } => bytes.into(),
            Self::Vector => 4 * lanes as i32,
            Self::Narrow { bytes } => i32::from(bytes) * lanes as i32,
            Self::Splat(width) => width.bits() as i32 / 8,
            Self::Mask => lanes as i32 / 8,
        }
    }
}

/// The words of a constant vector, and zeros after them.
pub type Literal = [u32; 16];

/// What assemblers implement. [`Graph`](crate::Graph) makes all else out of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Constant(u64),
    /// Its place among the graph's literals.
    Literal(u32),
    Pinned(Pinned),
    /// From `a` plus the offset.
    Load(Form, i32, Area),

    /// Any but `Min` and `Max`.
    Scalar(Int, Width),
    /// From so many low bits to all 64.
    Extend {
        bits: u8,
        signed: bool,
    },
    Count(Count, Width),
    /// `c` if the comparison of `a` with `b` holds, else `d`.
    Choose(Cond, Width),

    /// Of a scalar.
    Splat(Width),
    /// With 64-bit lanes, there is no `Mul`, `Sar`, `Min` or `Max`.
    Lanes(Int, Width),
    /// `Shl`, `Shr` or `Sar` (of 32-bit lanes only), by less than the width.
    Shift(Int, Width, u8),
    Float(Float, Width),
    Convert(Conversion),
    /// Gives a mask. Only `Eq` and `Gt` on targets without mask registers.
    Compare(Cond, Width),
    CompareFloats(Outcomes, Width),
    /// `b` in the lanes of mask `a`, and `c` in the others.
    Select(Width),
    /// The even or odd 32-bit lanes of `a`, then those of `b`.
    Unzip {
        odd: bool,
    },
    /// The lanes of the lower or upper halves of `a` and `b`, alternately.
    Zip {
        high: bool,
    },
    /// The lanes of `a` that those of `b` number, modulo their count.
    Permute,
    /// The lanes of `a` and then `b` that those of `c` number. Only with mask registers.
    Permute2,
    /// The word at scalar `a` plus each lane of `b`, which are multiples of 4 below 2^31. If they
    /// may be `near` each other, it may read [on](crate::OVERREAD_BYTES) from the first lane's.
    Gather {
        near: bool,
    },
    /// 8 or 16 bytes from `a` plus the offset plus each lane of `b` from the `first` on, until the
    /// vector is full. `b` is given to the assembler in memory.
    Pieces {
        bytes: u8,
        first: u8,
        offset: i32,
    },

    /// A scalar with a bit for each 32-bit lane of a mask.
    MaskBits,
    /// These four are only for targets with mask registers. From a scalar's low bits.
    MaskOf,
    /// `And`, `Or`, `Xor` or `AndNot`.
    Masks(Int),
    UpperHalfOfMask,
    /// The lower halves of `a` and `b`, side by side.
    JoinMasks,

    /// Goes to the label if the comparison of `a` with `b` holds.
    Guard(Cond, Width, Label),
    /// `b` to `a` plus the offset; only in the lanes of mask `c`, if there is one.
    Store(Form, i32, Area),
    /// Asks for the cache line at `a` plus the offset, which need not exist.
    Prefetch(i32),
    /// Adds `b` to the 64 bits at `a` plus the offset.
    Increase(i32),
    /// The C function at this offset in the frame, with the frame and up to three more arguments.
    /// It may change every register but the pinned ones, so its arguments are in no others.
    Call(i32),
    /// A subroutine, which calls nothing and ends in `Back`.
    Run(Label),
    /// Notes the caller's floating-point mode, for `Flush` to go back to.
    SaveMode,
    /// Starts or stops flushing subnormal operands and results to zero.
    Flush(bool),
    Set(Pinned),

    Jump(Label),
    /// To the first label if the comparison holds.
    Branch(Cond, Width, Label, Label),
    /// To entry `a` of the program's table.
    Dispatch,
    /// From a subroutine.
    Back,
    /// From the function, with `a`.
    Return,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub args: SmallVec<[Value; 4]>,
    /// `None` if it has no result.
    pub bank: Option<Bank>,
    /// See [`Graph::set_pass`](crate::Graph::set_pass).
    pub pass: u8,
}

impl Op {
    /// Whether it is kept even if nothing uses its result.
    pub fn has_effect(self) -> bool {
        use Op::*;
        let transfers = matches!(self, Jump(_) | Branch(..) | Dispatch | Back | Return | Guard(..));
        transfers
            || matches!(
                self,
                Store(..)
                    | Prefetch(_)
                    | Increase(_)
                    | Call(_)
                    | Run(_)
                    | SaveMode
                    | Flush(_)
                    | Set(_)
            )
    }
}
