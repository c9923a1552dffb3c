//! The operations of the IR. Comments give sources as `a, b, c, d`.

use strum::EnumString;

use super::{ImageOp, Ty};

/// What an instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Lane by lane, on integers, bits and predicates.
    Int(IntOp),
    /// Lane by lane, on floating-point numbers.
    Float(FloatOp, FloatMode),
    /// One element for each destination, from address `a`.
    Load(Place),
    /// One element for each source after address `a`.
    Store(Place),
    /// On address `a` with `b` (and `c`). The old value goes to the destination, if there is one.
    Atomic(AtomicOp, Place),
    /// On the `mbarrier` at address `a`.
    Mbarrier(MbarrierOp, Place),
    /// On a texture or a surface.
    Image(ImageOp),
    /// Waits for the lanes in the last source, then works across them.
    Collective(Collective),
    /// The mask of the lanes that execute it together.
    ActiveMask,
    /// `%clock64`, or `%globaltimer`.
    Clock { nanoseconds: bool },
    /// `nanosleep` for `a`.
    Sleep,
    /// A memory fence. Accesses are performed in order, so it only takes time.
    Fence,
    /// A function of the device runtime.
    Builtin(Builtin),
    /// Faults.
    Trap,

    /// To the block's one successor.
    Jump,
    /// To the block's one successor, once the other warps have had a turn.
    GiveWay,
    /// To the first successor where `a` holds, and to the second elsewhere.
    Branch,
    /// To successor number `a`.
    Table,
    /// Barrier `a` for `b` threads (0: all), reducing `c`; then to the successor.
    Barrier(BarrierOp),
    /// [`Kernel::calls`](super::Kernel::calls) says how; `a` is the function's address.
    Call(u32),
    /// Back to the successor of the calling block.
    Return,
    /// Ends the thread.
    Exit,
}

impl Op {
    /// For an access: whether it only reads memory.
    pub fn only_reads(self) -> bool {
        matches!(self, Self::Load(_) | Self::Image(_))
    }

    /// For an access: whether L1 may answer it.
    pub fn is_cached_read(self) -> bool {
        self.only_reads() && !matches!(self, Self::Load(place) if place.coherent)
    }
}

/// Sources are extended to 64 bits by their own types, and the result is cut to the instruction's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntOp {
    Move,
    /// `a`, clamped to the result type's range.
    Saturate,
    Add,
    Sub,
    Mul,
    MulHigh,
    /// `a * b + c`.
    MulAdd,
    Div,
    Rem,
    Min,
    Max,
    Abs,
    /// `|a - b| + c`.
    AbsDiffAdd,
    /// The carry out of `a + b + c`.
    Carry,
    And,
    Or,
    Xor,
    /// `lop3` with this truth table.
    Lookup(u8),
    ShiftLeft,
    ShiftRight,
    /// `shf` of `b:a` by `c`.
    Funnel {
        left: bool,
        clamp: bool,
    },
    /// `b` above `a`.
    Pack,
    /// `a` where `c` holds, else `b`.
    Select,
    Compare(Comparison),
    CountOnes,
    LeadingZeros,
    Reverse,
    /// `bfind`.
    FindHighest {
        shift_amount: bool,
    },
    /// `fns`.
    FindNth,
    /// `bfe`.
    Extract,
    /// `bfi`.
    Insert,
    /// `szext`.
    Extend {
        clamp: bool,
    },
    /// `bmsk`.
    BitMask {
        clamp: bool,
    },
    Permute(PermuteMode),
    /// `c` plus the dot product of the elements packed in `a` with bytes of `b`.
    Dot {
        a: Ty,
        b: Ty,
    },
}

/// The outcomes of comparing `a` with `b` for which a comparison holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison {
    pub less: bool,
    pub equal: bool,
    pub greater: bool,
    pub unordered: bool,
}

impl Comparison {
    pub const EQUAL: Self = Self { less: false, equal: true, greater: false, unordered: false };
    pub const AT_LEAST: Self = Self { greater: true, ..Self::EQUAL };

    #[inline]
    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        let (less, equal, greater) = (a < b, a == b, a > b);
        (less & self.less)
            | (equal & self.equal)
            | (greater & self.greater)
            | (!(less | equal | greater) & self.unordered)
    }
}

impl std::str::FromStr for Comparison {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let (less, equal, greater) = match name.strip_suffix('u').unwrap_or(name) {
            "eq" => (false, true, false),
            "ne" => (true, false, true),
            "lt" | "lo" => (true, false, false),
            "le" | "ls" => (true, true, false),
            "gt" | "hi" => (false, false, true),
            "ge" | "hs" => (false, true, true),
            "num" => (true, true, true),
            "nan" => (false, false, false),
            _ => return Err(()),
        };
        Ok(Self { less, equal, greater, unordered: name.ends_with('u') || name == "nan" })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum PermuteMode {
    #[strum(disabled)]
    Generic,
    F4e,
    B4e,
    Rc8,
    Ecl,
    Ecr,
    Rc16,
}

/// Packed types are worked on half by half.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatOp {
    Add,
    Sub,
    Mul,
    Fma,
    Div,
    Sqrt,
    Neg,
    Abs,
    Min,
    Max,
    /// `b` with the sign of `a`.
    CopySign,
    Compare(Comparison),
    Test(FloatClass),
    /// From the source's type to the instruction's; either may be an integer.
    Convert,
    /// To a whole number of the same type.
    Integral,
    Approximate(Approximation),
}

/// What the special-function unit computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Approximation {
    Sin,
    Cos,
    Ex2,
    Lg2,
    Tanh,
    Rcp,
    Sqrt,
    Rsqrt,
    Div,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum FloatClass {
    Finite,
    Infinite,
    Number,
    NotANumber,
    Normal,
    Subnormal,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString)]
pub enum Rounding {
    #[default]
    #[strum(serialize = "rn", serialize = "rni")]
    NearestEven,
    #[strum(serialize = "rna")]
    NearestAway,
    #[strum(serialize = "rz", serialize = "rzi")]
    Zero,
    #[strum(serialize = "rm", serialize = "rmi")]
    Down,
    #[strum(serialize = "rp", serialize = "rpi")]
    Up,
}

/// The modifiers of a floating-point instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloatMode {
    pub rounding: Rounding,
    /// `.ftz`.
    pub flush: bool,
    /// `.sat`: to the range 0 to 1.
    pub saturate: bool,
    /// `.satfinite`.
    pub finite: bool,
    pub relu: bool,
    /// `.NaN` of `min` and `max`.
    pub propagate_nan: bool,
    /// `.xorsign.abs` of `min` and `max`.
    pub xor_sign: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Space {
    #[strum(disabled)]
    Generic,
    Global,
    /// Lowering has already made the address a global one.
    Const,
    #[strum(serialize = "shared", serialize = "shared::cta")]
    Shared,
    Local,
    /// The kernel's arguments. Those of functions are in local memory.
    #[strum(serialize = "param", serialize = "param::entry", serialize = "param::func")]
    Param,
}

impl Space {
    /// Generic addresses of the on-chip spaces lie above anything that an MMU maps.
    pub const WINDOW_SHIFT: u32 = 56;

    /// The generic address of this space's address 0.
    pub const fn window(self) -> u64 {
        let number = match self {
            Self::Generic | Self::Global | Self::Const => 0,
            Self::Shared => 1,
            Self::Local => 2,
            Self::Param => 3,
        };
        number << Self::WINDOW_SHIFT
    }

    /// The space that a generic address points into, and the address there.
    #[inline]
    pub const fn of_generic(address: u64) -> (Self, u64) {
        let space = match address >> Self::WINDOW_SHIFT {
            1 => Self::Shared,
            2 => Self::Local,
            3 => Self::Param,
            _ => Self::Global,
        };
        (space, address - space.window())
    }
}

/// How an instruction addresses memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub space: Space,
    /// Added to the address operand.
    pub offset: i32,
    /// `.volatile`, `.relaxed`, `.acquire` and the like: other threads may be watching or writing.
    pub coherent: bool,
    /// `.nc`: the kernel does not write there, so the assembler may move the load past stores.
    pub is_read_only: bool,
    /// Numbers the kernel's accesses, each of which remembers its last translation.
    pub site: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum AtomicOp {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Inc,
    Dec,
    Exch,
    Cas,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MbarrierOp {
    /// Expects `b` arrivals.
    Init,
    /// Arrives `b` times, and gives the state before.
    Arrive { drop: bool },
    /// Whether the phase of state `b`, or of parity `b`, is complete.
    Test { parity: bool },
}

impl MbarrierOp {
    /// The greatest count. The pending count is this many low bits of the state.
    pub const MAX_COUNT: u64 = (1 << 20) - 1;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    /// `bar.warp.sync`.
    Sync,
    /// `shfl`; a second destination says whether the source lane was in range.
    Shuffle(ShuffleMode),
    Vote(VoteMode),
    /// `match.any`, or `match.all`, whose second destination is its predicate.
    Match {
        all: bool,
    },
    /// `redux`.
    Reduce(AtomicOp),
    /// `mma` and `wmma.mma`: the sources are the fragments of A, B and C.
    Mma(Mma),
    /// `ldmatrix`: `a, b, c, d` hold one matrix row in each lane, and lanes get their fragments.
    Distribute {
        transpose: bool,
    },
    /// `movmatrix`.
    Transpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum ShuffleMode {
    Up,
    Down,
    Bfly,
    Idx,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum VoteMode {
    All,
    Any,
    Uni,
    Ballot,
}

/// D = A × B + C, where A is `m` by `k`. D has the instruction's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mma {
    pub m: u16,
    pub n: u16,
    pub k: u16,
    pub a: Ty,
    pub b: Ty,
    pub c: Ty,
    /// Integer sums saturate.
    pub saturate: bool,
    /// Single bits are combined by exclusive or, not by and.
    pub xor: bool,
    /// For `mma.sp`, which lanes of each four have the metadata. That is one more source, and A is
    /// given without the half of it that is zero.
    pub selector: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum BarrierOp {
    Sync,
    Arrive,
    Popc,
    And,
    Or,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
pub enum Builtin {
    #[strum(serialize = "vprintf")]
    Print,
    #[strum(serialize = "__assertfail")]
    AssertFail,
    #[strum(serialize = "malloc")]
    Malloc,
    #[strum(serialize = "free")]
    Free,
    /// `alloca` of `a` bytes aligned to `b`. With no bytes it is `stacksave`.
    #[strum(disabled)]
    GrowStack,
    /// `stackrestore`.
    #[strum(disabled)]
    ShrinkStack,
}
