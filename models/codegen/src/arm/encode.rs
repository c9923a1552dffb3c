//! Instruction words, addresses and branches, and the data that follows the code.
//!
//! ```text
//! code | the table, last entry first | literals
//!                                    ^ POOL
//! ```
//!
//! An instruction is named by its word with zeros for its operands, as in the Arm Architecture
//! Reference Manual's "A64 Instruction Set Encoding".

use rustc_hash::FxHashMap;

use crate::Label;
use crate::assembler::Base;

/// For a value within one operation.
pub const SPARE: u8 = 16;
/// For an address whose offset does not fit its instruction.
const FAR: u8 = 17;
/// Points to the literals, since a load relative to the program counter reaches only 1 MiB.
pub const POOL: u8 = 24;
/// Most instructions read register 31 as zero. As a base, it is the stack pointer.
pub const ZERO: u8 = 31;
pub const SP: u8 = 31;

/// Makes an instruction on the general registers work on all 64 bits.
pub const X: u32 = 1 << 31;
pub const ADD: u32 = 0x0b00_0000;
pub const ADD_IMMEDIATE: u32 = 0x1100_0000;
/// Turns either form of addition into a subtraction.
pub const SUBTRACT: u32 = 1 << 30;
pub const B: u32 = 0x1400_0000;
pub const B_COND: u32 = 0x5400_0000;
pub const CBZ: u32 = 0x3400_0000;
const ADR: u32 = 0x1000_0000;
const MOVN: u32 = 0x1280_0000;
const MOVZ: u32 = 0x5280_0000;
const MOVK: u32 = 0x7280_0000;

/// How many words a conditional branch reaches either way.
const CONDITIONAL_REACH: usize = 1 << 18;

/// A load or a store of 1 to 16 bytes, in its form with an unscaled offset.
#[derive(Clone, Copy)]
pub struct Transfer {
    word: u32,
    bytes: u8,
}

impl Transfer {
    /// `prfum`. In place of a register, 0 asks for `pldl1keep`.
    pub const PREFETCH: Self = Self { word: 0xf880_0000, bytes: 8 };

    pub fn store(bytes: u8) -> Self {
        Self { word: 0x3800_0000 | bytes.ilog2() << 30, bytes }
    }

    pub fn load(bytes: u8, signed: bool) -> Self {
        let opc = if signed && bytes < 8 { 2 } else { 1 };
        Self { word: Self::store(bytes).word | opc << 22, bytes }
    }

    pub fn store_vector(bytes: u8) -> Self {
        Self { word: 0x3c00_0000 | (bytes.ilog2() % 4) << 30 | u32::from(bytes == 16) << 23, bytes }
    }

    pub fn load_vector(bytes: u8) -> Self {
        Self { word: Self::store_vector(bytes).word | 1 << 22, bytes }
    }
}

/// Places in it are counted in words.
#[derive(Default)]
pub struct Code {
    words: Vec<u32>,
    labels: Vec<Option<usize>>,
    /// The `b` and `bl` instructions, which reach the whole program.
    jumps: Vec<(usize, Label)>,
    /// The conditional branches since the last [`Self::settle_branches`].
    branches: Vec<(usize, Label)>,
    literals: Vec<[u32; 4]>,
    literal_numbers: FxHashMap<[u32; 4], u32>,
    /// Where [`Self::find_pool`] put its `adr`.
    pool_finder: usize,
}

impl Code {
    pub fn here(&self) -> usize {
        self.words.len()
    }

    pub fn put(&mut self, word: u32) {
        self.words.push(word);
    }

    /// An instruction with the registers `Rd` and `Rn`.
    pub fn two(&mut self, word: u32, d: u8, n: u8) {
        self.put(word | u32::from(n) << 5 | u32::from(d));
    }

    /// The same with `Rm` too.
    pub fn three(&mut self, word: u32, d: u8, n: u8, m: u8) {
        self.two(word | u32::from(m) << 16, d, n);
    }

    pub fn constant(&mut self, to: u8, value: u64) {
        let (size, count) = if value >> 32 == 0 { (0, 2) } else { (X, 4) };
        let part = |index: u32| (value >> (16 * index)) as u32 & 0xffff;
        let parts_other_than = |filler| (0..count).filter(move |&index| part(index) != filler);
        let has_ones = parts_other_than(0xffff).count() < parts_other_than(0).count();
        let (start, filler) = if has_ones { (MOVN, 0xffff) } else { (MOVZ, 0) };
        let mut parts = parts_other_than(filler);
        let first = parts.next().unwrap_or(0);
        self.two(start | size | first << 21 | (part(first) ^ filler) << 5, to, 0);
        for index in parts {
            self.two(MOVK | size | index << 21 | part(index) << 5, to, 0);
        }
    }

    /// A register that holds `base` plus `offset`: `base` itself, or [`FAR`].
    pub fn pointer(&mut self, mut base: u8, offset: i32) -> u8 {
        let (sign, distance) = (if offset < 0 { SUBTRACT } else { 0 }, offset.unsigned_abs());
        if distance >> 24 != 0 {
            self.constant(FAR, distance.into());
            self.three(ADD | X | sign, FAR, base, FAR);
            return FAR;
        }
        for (shift, part) in [(1 << 22, distance >> 12), (0, distance & 0xfff)] {
            if part != 0 {
                self.two(ADD_IMMEDIATE | X | sign | shift | part << 10, FAR, base);
                base = FAR;
            }
        }
        base
    }

    pub fn transfer(&mut self, transfer: Transfer, register: u8, (base, offset): (u8, i32)) {
        let (word, bytes) = (transfer.word, i32::from(transfer.bytes));
        let is_aligned = offset % bytes == 0;
        if is_aligned && (0..4096).contains(&(offset / bytes)) {
            self.two(word | 1 << 24 | ((offset / bytes) as u32) << 10, register, base);
        } else if (-256..256).contains(&offset) {
            self.two(word | (offset as u32 & 0x1ff) << 12, register, base);
        } else {
            let rest = if is_aligned { offset & 0xfff } else { 0 };
            let base = self.pointer(base, offset - rest);
            self.transfer(transfer, register, (base, rest));
        }
    }

    pub fn literal(&mut self, words: [u32; 4]) -> u32 {
        *self.literal_numbers.entry(words).or_insert_with(|| {
            self.literals.push(words);
            self.literals.len() as u32 - 1
        })
    }

    pub fn literal_words(&self, number: u32) -> [u32; 4] {
        self.literals[number as usize]
    }

    /// Sets [`POOL`]. The code's place in a page is not known, so `adrp` is of no use.
    pub fn find_pool(&mut self) {
        self.pool_finder = self.here();
        self.two(ADR, POOL, 0);
        self.two(MOVZ, SPARE, 0);
        self.two(MOVK | 1 << 21, SPARE, 0);
        self.three(ADD | X, POOL, POOL, SPARE);
    }

    pub fn bind(&mut self, Label(index): Label) {
        self.labels.resize(self.labels.len().max(index as usize + 1), None);
        self.labels[index as usize] = Some(self.here());
    }

    fn place_of(&self, Label(index): Label) -> Option<usize> {
        self.labels.get(index as usize).copied().flatten()
    }

    /// `b` or `bl`.
    pub fn jump(&mut self, word: u32, to: Label) {
        self.jumps.push((self.here(), to));
        self.put(word);
    }

    /// `b.cond`, `cbz` or `cbnz`, to any distance.
    pub fn branch(&mut self, word: u32, to: Label) {
        self.branches.push((self.here(), to));
        self.put(word);
    }

    /// Points the branch or the jump at `from` to `to`.
    pub fn aim(&mut self, from: usize, to: usize) {
        let distance = to.wrapping_sub(from) as u32;
        let is_jump = self.words[from] & !X == B;
        assert!(is_jump || from.abs_diff(to) < CONDITIONAL_REACH, "a branch is out of reach");
        self.words[from] |=
            if is_jump { distance & 0x3ff_ffff } else { (distance & 0x7_ffff) << 5 };
    }

    /// Must be called between operations. There is at most one veneer for each word since the oldest
    /// branch, so a quarter of the reach leaves ample room for them.
    pub fn keep_branches_in_reach(&mut self) {
        if self.branches.first().is_some_and(|&(at, _)| self.here() - at > CONDITIONAL_REACH / 4) {
            let over = self.here();
            self.put(B);
            self.settle_branches();
            self.aim(over, self.here());
        }
    }

    /// A branch whose label is far away or yet to come goes by way of a veneer: a `b` that is put here.
    fn settle_branches(&mut self) {
        for (at, label) in std::mem::take(&mut self.branches) {
            match self.place_of(label) {
                Some(to) if at.abs_diff(to) < CONDITIONAL_REACH => self.aim(at, to),
                _ => {
                    self.aim(at, self.here());
                    self.jump(B, label);
                }
            }
        }
    }

    pub fn finish(mut self, table: &[Label]) -> Vec<u8> {
        self.settle_branches();
        let placed = |code: &Self, label| code.place_of(label).expect("a label was never placed");
        for (at, label) in std::mem::take(&mut self.jumps) {
            self.aim(at, placed(&self, label));
        }
        let pool = (self.here() + table.len()).next_multiple_of(4);
        self.words.resize(pool - table.len(), 0);
        for &label in table.iter().rev() {
            self.put(4 * (pool - placed(&self, label)) as u32);
        }
        let distance = 4 * (pool - self.pool_finder) as u32;
        self.words[self.pool_finder + 1] |= (distance & 0xffff) << 5;
        self.words[self.pool_finder + 2] |= (distance >> 16) << 5;
        self.words.extend(self.literals.as_flattened());
        self.words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }
}

/// A base register and an offset from it.
pub fn address(base: Base, offset: i32) -> (u8, i32) {
    match base {
        Base::Register(register) => (register, offset),
        Base::Literal(number) => (POOL, 16 * number as i32 + offset),
    }
}
