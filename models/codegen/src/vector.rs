//! Builds a graph's vectors and masks, out of what its target has.

use smallvec::SmallVec;

use crate::Width::{W32, W64};
use crate::graph::is_neutral;
use crate::node::{Form, Literal, Op};
use crate::{Address, Area, Bank, Cond, Conversion, Float, Graph, Int, Outcomes, Value, Width};

/// A gather may read this many bytes from an address that it is given.
pub const OVERREAD_BYTES: usize = 256;

impl Graph {
    fn lane_count(&self) -> usize {
        self.target.lanes()
    }

    fn vector_op(&self, op: Op, args: &[Value]) -> Value {
        self.pure(op, args, Bank::Vector)
    }

    fn mask_op(&self, op: Op, args: &[Value]) -> Value {
        self.pure(op, args, if self.target.has_masks() { Bank::Mask } else { Bank::Vector })
    }

    /// A constant vector, from the value of each lane.
    pub fn literal(&self, width: Width, lane: impl Fn(usize) -> u64) -> Value {
        let words: Literal = std::array::from_fn(|word| match width {
            _ if word >= self.lane_count() => 0,
            W32 => lane(word) as u32,
            W64 => (lane(word / 2) >> (word % 2 * 32)) as u32,
        });
        let mut literals = self.literals.borrow_mut();
        let index = literals.iter().position(|known| *known == words).unwrap_or(literals.len());
        if index == literals.len() {
            literals.push(words);
        }
        self.vector_op(Op::Literal(index as u32), &[])
    }

    /// A scalar in every lane. A vector stays as it is.
    pub fn splat(&self, width: Width, value: Value) -> Value {
        if self.bank(value) != Bank::Scalar {
            return value;
        }
        match self.node(value) {
            (Op::Constant(constant), _) => self.literal(width, |_| constant),
            (Op::Load(Form::Scalar { bytes, .. }, offset, area), args)
                if area != Area::Shared && 8 * u32::from(bytes) >= width.bits() =>
            {
                self.load_splat(width, Address { base: args[0], offset, area })
            }
            _ => self.vector_op(Op::Splat(width), &[value]),
        }
    }

    pub(crate) fn lanes(&self, op: Int, width: Width, a: Value, b: Value) -> Value {
        if self.bank(a) == Bank::Mask || self.bank(b) == Bank::Mask {
            return self.mask_op(Op::Masks(op), &[self.mask(a), self.mask(b)]);
        }
        let constant = self.as_constant(b).map(|constant| constant & width.ones());
        let (bits, a) = (u64::from(width.bits()), self.splat(width, a));
        match (op, width, constant) {
            (_, _, Some(b)) if is_neutral(op, width, b) => a,
            (Int::Mul, _, Some(b)) if b.is_power_of_two() => {
                self.int_by(Int::Shl, width, a, b.ilog2().into())
            }
            (Int::Mul, W64, _) => self.multiply_wide(a, b),
            (Int::Sar, W64, _) => {
                let sign = self.compare_with(Cond::Lt, W64, a, 0);
                let sign = self.select(W64, sign, self.constant(u64::MAX), self.constant(0));
                let shifted = self.int(Int::Shr, W64, self.int(Int::Xor, W64, a, sign), b);
                self.int(Int::Xor, W64, shifted, sign)
            }
            (Int::Min { signed } | Int::Max { signed }, W64, _) => {
                self.extreme(op, signed, W64, a, b)
            }
            (Int::Shl | Int::Shr | Int::Sar, _, Some(b)) if b < bits => {
                self.vector_op(Op::Shift(op, width, b as u8), &[a])
            }
            _ => self.vector_op(Op::Lanes(op, width), &[a, self.splat(width, b)]),
        }
    }

    fn multiply_wide(&self, a: Value, b: Value) -> Value {
        let product = |a, b| self.lanes(Int::MulLow { signed: false }, W64, a, b);
        let upper = |value| self.int_by(Int::Shr, W64, value, 32);
        let mut cross = product(upper(a), b);
        if self.as_constant(upper(b)) != Some(0) {
            cross = self.int(Int::Add, W64, cross, product(a, upper(b)));
        }
        self.int(Int::Add, W64, product(a, b), self.int_by(Int::Shl, W64, cross, 32))
    }

    pub(crate) fn compare_lanes(&self, cond: Cond, width: Width, a: Value, b: Value) -> Value {
        use Cond::*;
        match cond {
            _ if self.target.has_masks() || matches!(cond, Eq | Gt) => {
                let args = [a, b].map(|it| self.splat(width, it));
                self.mask_op(Op::Compare(cond, width), &args)
            }
            Lt | Below => self.compare_lanes(cond.swapped(), width, b, a),
            Above => {
                let [a, b] =
                    [a, b].map(|it| self.int_by(Int::Xor, width, it, 1 << (width.bits() - 1)));
                self.compare_lanes(Gt, width, a, b)
            }
            _ => self.not(self.compare_lanes(cond.negated(), width, a, b)),
        }
    }

    /// The opposite of a condition: a mask, or 32 bits of a scalar.
    pub fn not(&self, condition: Value) -> Value {
        match (self.bank(condition), self.node(condition)) {
            (Bank::Mask, (Op::Compare(cond, width), args)) => {
                self.mask_op(Op::Compare(cond.negated(), width), &args)
            }
            _ => self.int_by(Int::Xor, W32, condition, u64::MAX),
        }
    }

    pub(crate) fn select_lanes(&self, width: Width, mask: Value, a: Value, b: Value) -> Value {
        let mask = self.mask(mask);
        match self.node(mask) {
            (Op::Lanes(Int::Xor, _), args) if args[1] == self.literal(W32, |_| u64::MAX) => {
                self.select_lanes(width, args[0], b, a)
            }
            _ => self
                .vector_op(Op::Select(width), &[mask, self.splat(width, a), self.splat(width, b)]),
        }
    }

    /// A condition for every lane alike, as a mask. A mask stays as it is.
    pub fn mask(&self, condition: Value) -> Value {
        match self.bank(condition) {
            Bank::Scalar if self.target.has_masks() => self.mask_of(condition, 0),
            _ => self.splat(W32, condition),
        }
    }

    /// A mask of 32-bit lanes, from a scalar's bits from the `first` on.
    pub fn mask_of(&self, bits: Value, first: usize) -> Value {
        if self.target.has_masks() {
            return self.mask_op(Op::MaskOf, &[self.int_by(Int::Shr, W64, bits, first as u64)]);
        }
        self.mask_by(bits, |lane| first + lane)
    }

    /// A mask of 32-bit lanes, each of which takes the bit of a scalar that `bit` names.
    pub fn mask_by(&self, bits: Value, bit: impl Fn(usize) -> usize) -> Value {
        let wanted = self.literal(W32, |lane| 1 << bit(lane));
        self.compare(Cond::Eq, W32, self.int(Int::And, W32, wanted, bits), wanted)
    }

    pub fn bits_of(&self, mask: Value) -> Value {
        self.pure(Op::MaskBits, &[self.mask(mask)], Bank::Scalar)
    }

    /// A mask of 32-bit lanes, as two of 64-bit lanes.
    pub fn split_mask(&self, mask: Value) -> [Value; 2] {
        match self.bank(mask) {
            Bank::Scalar => [mask; 2],
            Bank::Vector => self.widen(mask, true),
            Bank::Mask => [mask, self.mask_op(Op::UpperHalfOfMask, &[mask])],
        }
    }

    pub fn join_masks(&self, halves: [Value; 2]) -> Value {
        let halves = halves.map(|half| self.mask(half));
        if self.target.has_masks() {
            self.mask_op(Op::JoinMasks, &halves)
        } else {
            self.narrow(halves)
        }
    }

    pub fn float(&self, op: Float, width: Width, args: &[Value]) -> Value {
        let args: SmallVec<[Value; 3]> = args.iter().map(|&it| self.splat(width, it)).collect();
        self.vector_op(Op::Float(op, width), &args)
    }

    pub fn compare_floats(&self, outcomes: Outcomes, width: Width, a: Value, b: Value) -> Value {
        self.mask_op(Op::CompareFloats(outcomes, width), &[a, b].map(|it| self.splat(width, it)))
    }

    /// Any conversion of one vector.
    pub fn convert(&self, conversion: Conversion, words: Value) -> Value {
        let words = self.splat(W32, words);
        if conversion != Conversion::HalfToSingle {
            return self.vector_op(Op::Convert(conversion), &[words]);
        }
        // Halves are mostly packed and unpacked between one operation and the next.
        let words = self.low_half(words);
        match self.node(words) {
            (Op::Convert(Conversion::SingleToHalf), args) => {
                self.convert(Conversion::ThroughHalf, self.any_nan(args[0]))
            }
            _ => self.vector_op(Op::Convert(conversion), &[words]),
        }
    }

    /// Singles as they were before their NaNs were replaced, if that is what made them.
    fn any_nan(&self, singles: Value) -> Value {
        match self.node(singles) {
            (Op::Select(W32), args)
                if args[1] == self.literal(W32, |_| i32::MAX as u64)
                    && args[0]
                        == self.compare_floats(Outcomes::UNORDERED, W32, args[2], args[2]) =>
            {
                args[2]
            }
            _ => singles,
        }
    }

    /// The earliest vector that is known to have the same low 16 bits in each lane.
    fn low_half(&self, words: Value) -> Value {
        let is_mask = |value| value == self.literal(W32, |_| 0xffff);
        let raised = |value| match self.node(value) {
            (Op::Shift(Int::Shl, W32, 16), args) => Some(args[0]),
            _ => None,
        };
        let is_half = |value| match self.node(value) {
            (Op::Lanes(Int::And, W32), args) => is_mask(args[1]),
            (op, _) => op == Op::Convert(Conversion::SingleToHalf),
        };
        let earlier = match self.node(words) {
            (Op::Lanes(Int::And, W32), args) if is_mask(args[1]) => args[0],
            (Op::Lanes(Int::Or, W32), args) if raised(args[1]).is_some() => args[0],
            (Op::Shift(Int::Shr, W32, 16), args)
                if let (Op::Lanes(Int::Or, W32), halves) = self.node(args[0])
                    && let Some(upper) = raised(halves[1]).filter(|_| is_half(halves[0])) =>
            {
                upper
            }
            _ => return words,
        };
        self.low_half(earlier)
    }

    pub fn singles_of(&self, doubles: [Value; 2]) -> Value {
        let args = doubles.map(|it| self.splat(W64, it));
        self.vector_op(Op::Convert(Conversion::DoublesToSingles), &args)
    }

    pub fn widen(&self, words: Value, signed: bool) -> [Value; 2] {
        [false, true].map(|high| self.convert(Conversion::Widen { signed, high }, words))
    }

    /// The low word of each 64-bit lane.
    pub fn narrow(&self, halves: [Value; 2]) -> Value {
        self.unzip(halves)[0]
    }

    /// The even words of two vectors, and the odd ones.
    pub fn unzip(&self, pair: [Value; 2]) -> [Value; 2] {
        let pair = pair.map(|it| self.splat(W64, it));
        match pair.map(|it| self.node(it)) {
            [(Op::Zip { high: false }, low), (Op::Zip { high: true }, high)] if low == high => {
                [low[0], low[1]]
            }
            _ => [false, true].map(|odd| self.vector_op(Op::Unzip { odd }, &pair)),
        }
    }

    /// The reverse of [`Self::unzip`].
    pub fn zip(&self, pair: [Value; 2]) -> [Value; 2] {
        let pair = pair.map(|it| self.splat(W32, it));
        match pair.map(|it| self.node(it)) {
            [(Op::Unzip { odd: false }, even), (Op::Unzip { odd: true }, odd)] if even == odd => {
                [even[0], even[1]]
            }
            _ => [false, true].map(|high| self.vector_op(Op::Zip { high }, &pair)),
        }
    }

    /// A vector of words from several, which `source` makes on demand. `word` says which word of
    /// all of them each lane takes.
    pub fn pick(&self, source: impl Fn(usize) -> Value, word: impl Fn(usize) -> usize) -> Value {
        let lanes = self.lane_count();
        let mut used: SmallVec<[usize; 16]> = (0..lanes).map(|lane| word(lane) / lanes).collect();
        used.sort_unstable();
        used.dedup();
        let mut result = self.splat(W32, source(used[0]));
        let mut places: SmallVec<[usize; 16]> = (0..lanes).map(|lane| word(lane) % lanes).collect();
        let is_in_place = |places: &[usize]| places.iter().copied().eq(0..lanes);
        for &next in &used[1..] {
            let (other, is_its) =
                (self.splat(W32, source(next)), |lane| word(lane) / lanes == next);
            let indices =
                self.literal(W32, |lane| (places[lane] + lanes * usize::from(is_its(lane))) as u64);
            result = self.permute_two([result, other], indices);
            for lane in (0..lanes).filter(|&lane| word(lane) / lanes <= next) {
                places[lane] = lane;
            }
        }
        if is_in_place(&places) {
            return result;
        }
        self.vector_op(Op::Permute, &[result, self.literal(W32, |lane| places[lane] as u64)])
    }

    /// The words of `sources`, whose count is a power of two, that the lanes of `indices` number.
    pub fn permute(&self, sources: &[Value], indices: Value) -> Value {
        let indices = self.splat(W32, indices);
        match *sources {
            [only] => self.vector_op(Op::Permute, &[self.splat(W32, only), indices]),
            [a, b] if self.target.has_masks() => self.permute_two([a, b], indices),
            _ => {
                let (lower, upper) = sources.split_at(sources.len() / 2);
                let bit = (lower.len() * self.lane_count()) as u64;
                let is_lower = match self.node(indices).0 {
                    Op::Literal(index) => {
                        let words = self.literals.borrow()[index as usize];
                        self.literal(W32, |lane| {
                            u64::from(u64::from(words[lane]) & bit == 0).wrapping_neg()
                        })
                    }
                    _ => self.compare_with(
                        Cond::Eq,
                        W32,
                        self.int_by(Int::And, W32, indices, bit),
                        0,
                    ),
                };
                self.select(
                    W32,
                    is_lower,
                    self.permute(lower, indices),
                    self.permute(upper, indices),
                )
            }
        }
    }

    fn permute_two(&self, sources: [Value; 2], indices: Value) -> Value {
        if !self.target.has_masks() {
            return self.permute(&sources, indices);
        }
        let [a, b] = sources.map(|it| self.splat(W32, it));
        self.vector_op(Op::Permute2, &[a, b, indices])
    }

    /// Lanes of 1, 2 or 4 bytes, as words.
    pub fn load_lanes(&self, bytes: usize, from: Address) -> Value {
        self.load_as(lanes_form(bytes), from, Bank::Vector)
    }

    pub fn load_splat(&self, width: Width, from: Address) -> Value {
        self.load_as(Form::Splat(width), from, Bank::Vector)
    }

    /// The low 1, 2 or 4 bytes of each word, or of those in `mask`.
    pub fn store_lanes(&self, bytes: usize, to: Address, words: Value, mask: Option<Value>) {
        let (op, words) =
            (Op::Store(lanes_form(bytes), to.offset, to.area), self.splat(W32, words));
        match mask {
            None => self.push(op, &[to.base, words], None),
            // Without mask registers a masked store is slow, and only shared memory needs one.
            Some(mask) if !self.target.has_masks() && to.area != Area::Shared => {
                let merged = self.select(W32, mask, words, self.load_lanes(bytes, to));
                self.push(op, &[to.base, merged], None)
            }
            Some(mask) => self.push(op, &[to.base, words, mask], None),
        };
    }

    /// The words at `base` plus `offsets`, which are multiples of 4 below 2^31.
    pub fn gather(&self, base: Value, offsets: Value) -> Value {
        let near = !matches!(self.node(offsets).0, Op::Literal(_));
        self.vector_op(Op::Gather { near }, &[base, self.splat(W32, offsets)])
    }

    /// Vector number `part` of those that 8 or 16 bytes from each offset fill.
    pub fn gather_pieces(&self, bytes: usize, from: Address, offsets: Value, part: usize) -> Value {
        let first = (part * 4 * self.lane_count() / bytes) as u8;
        let op = Op::Pieces { bytes: bytes as u8, first, offset: from.offset };
        self.vector_op(op, &[from.base, self.splat(W32, offsets)])
    }
}

fn lanes_form(bytes: usize) -> Form {
    if bytes == 4 { Form::Vector } else { Form::Narrow { bytes: bytes as u8 } }
}
