//! The bytes of x86-64 instructions, from volume 2 of Intel's Software Developer's Manual.

use rustc_hash::FxHashMap;

use crate::Label;
use crate::assembler::{Base, Operand};
use crate::node::{Form, Literal};

pub const RAX: u8 = 0;
pub const RDX: u8 = 2;
pub const RSP: u8 = 4;
const LITERAL_BYTES: usize = 64;

/// What the ModRM byte's second field names.
#[derive(Clone, Copy, PartialEq)]
pub enum Rm {
    Register(u8),
    Memory {
        base: u8,
        index: Option<(u8, u8)>,
        offset: i32,
    },
    /// Relative to the instruction pointer.
    Near(Place),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Label(Label),
    /// So many bytes into the literals.
    Literals(u32),
    Table,
    /// One of the assembler's own.
    Local(usize),
}

impl Rm {
    pub fn at(base: u8, offset: i32) -> Self {
        Self::Memory { base, index: None, offset }
    }

    pub fn of(operand: Operand) -> Self {
        match operand {
            Operand::Register(register) => Self::Register(register),
            Operand::Memory(memory) => match memory.base {
                Base::Register(base) => Self::at(base, memory.offset),
                Base::Literal(index) => Self::literal(index).plus(memory.offset),
            },
            Operand::Immediate(_) => unreachable!("a constant where none was asked for"),
        }
    }

    pub fn literal(index: u32) -> Self {
        Self::Near(Place::Literals(index * LITERAL_BYTES as u32))
    }

    pub fn plus(self, bytes: i32) -> Self {
        match self {
            Self::Memory { base, index, offset } => {
                Self::Memory { base, index, offset: offset + bytes }
            }
            Self::Near(Place::Literals(at)) => Self::Near(Place::Literals(at + bytes as u32)),
            _ => unreachable!("only memory has offsets"),
        }
    }

    /// The X and B bits of a prefix.
    fn extensions(self) -> (u8, u8) {
        match self {
            Self::Register(register) => (register >> 4 & 1, register >> 3 & 1),
            Self::Memory { base, index, .. } => (index.map_or(0, |(it, _)| it >> 3 & 1), base >> 3),
            Self::Near(_) => (0, 0),
        }
    }
}

/// An instruction with a VEX or an EVEX prefix.
#[derive(Clone, Copy)]
pub struct Vex {
    /// The implied prefix: none, 66, F3 or F2.
    prefix: u8,
    /// The escape: 0F, 0F38 or 0F3A.
    map: u8,
    opcode: u8,
    w: bool,
    /// The vector's length: 16, 32 or 64 bytes.
    length: u8,
    mask: u8,
    broadcasts: bool,
    /// What EVEX scales a one-byte offset by. With 0, none is used.
    scale: i32,
    immediate: Option<u8>,
}

impl Vex {
    /// From its digits in the manual's order: prefix, escape and opcode, as in `0x66_38_40`.
    pub const fn new(digits: u32) -> Self {
        let [_, prefix, escape, opcode] = digits.to_be_bytes();
        let prefix = match prefix {
            0x66 => 1,
            0xf3 => 2,
            0xf2 => 3,
            _ => 0,
        };
        let map = match escape {
            0x38 => 2,
            0x3a => 3,
            _ => 1,
        };
        let (w, broadcasts, immediate) = (false, false, None);
        Self { prefix, map, opcode, w, length: 0, mask: 0, broadcasts, scale: 0, immediate }
    }

    pub const fn w(self, w: bool) -> Self {
        Self { w, ..self }
    }

    pub const fn bytes(self, bytes: usize) -> Self {
        Self { length: (bytes / 32) as u8, ..self }
    }

    pub const fn masked(self, mask: u8) -> Self {
        Self { mask, ..self }
    }

    pub const fn with(self, immediate: u8) -> Self {
        Self { immediate: Some(immediate), ..self }
    }

    /// For an instruction whose operand in memory has so many bytes.
    pub const fn scaled(self, scale: i32) -> Self {
        Self { scale, ..self }
    }

    /// For an instruction that reads a whole vector from `operand`, or broadcasts an element.
    pub fn reading(self, operand: Operand) -> Self {
        match operand {
            Operand::Memory(memory) if matches!(memory.form, Form::Splat(_)) => {
                Self { broadcasts: true, ..self.scaled(memory.form.bytes(0)) }
            }
            _ => self.scaled(16 << self.length),
        }
    }
}

/// A 32-bit distance that is filled in at the end.
struct Fixup {
    at: usize,
    /// Where it counts from.
    end: usize,
    to: Place,
}

#[derive(Default)]
pub struct Code {
    bytes: Vec<u8>,
    fixups: Vec<Fixup>,
    labels: Vec<usize>,
    locals: Vec<usize>,
    literals: Vec<Literal>,
    literal_numbers: FxHashMap<Literal, u32>,
}

impl Code {
    pub fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn literal(&mut self, words: &Literal) -> u32 {
        *self.literal_numbers.entry(*words).or_insert_with(|| {
            self.literals.push(*words);
            self.literals.len() as u32 - 1
        })
    }

    pub fn local(&mut self) -> Place {
        self.locals.push(usize::MAX);
        Place::Local(self.locals.len() - 1)
    }

    pub fn bind(&mut self, place: Place) {
        match place {
            Place::Local(index) => self.locals[index] = self.bytes.len(),
            Place::Label(Label(index)) => {
                self.labels.resize(self.labels.len().max(index as usize + 1), usize::MAX);
                self.labels[index as usize] = self.bytes.len();
            }
            _ => unreachable!("data is placed at the end"),
        }
    }

    fn distance_to(&mut self, to: Place, bytes_after: usize) {
        let at = self.bytes.len();
        self.fixups.push(Fixup { at, end: at + 4 + bytes_after, to });
        self.put(&[0; 4]);
    }

    /// A jump or a call.
    pub fn transfer(&mut self, opcode: &[u8], to: Place) {
        self.put(opcode);
        self.distance_to(to, 0);
    }

    fn modrm(&mut self, reg: u8, rm: Rm, scale: i32, immediate: &[u8]) {
        let reg = (reg & 7) << 3;
        match rm {
            Rm::Register(register) => self.put(&[0xc0 | reg | register & 7]),
            Rm::Near(place) => {
                self.put(&[reg | 5]);
                self.distance_to(place, immediate.len());
            }
            Rm::Memory { base, index, offset } => {
                let short =
                    (scale != 0 && offset % scale == 0).then(|| i8::try_from(offset / scale).ok());
                let (mode, displacement) = match short.flatten() {
                    _ if offset == 0 && base & 7 != 5 => (0, &[][..]),
                    Some(short) => (0x40, &[short as u8][..]),
                    None => (0x80, &offset.to_le_bytes()[..]),
                };
                match index {
                    Some((index, shift)) => {
                        self.put(&[mode | reg | 4, shift << 6 | (index & 7) << 3 | base & 7])
                    }
                    None if base & 7 == RSP => self.put(&[mode | reg | 4, 0x24]),
                    None => self.put(&[mode | reg | base & 7]),
                }
                self.put(displacement);
            }
        }
        self.put(immediate);
    }

    /// An instruction with a REX prefix, which every one gets so that any register can be a byte.
    pub fn plain(&mut self, w: bool, opcode: &[u8], reg: u8, rm: Rm, immediate: &[u8]) {
        let (x, b) = rm.extensions();
        self.put(&[0x40 | u8::from(w) << 3 | reg >> 3 << 2 | x << 1 | b]);
        self.put(opcode);
        self.modrm(reg, rm, 1, immediate);
    }

    pub fn vex(&mut self, op: Vex, reg: u8, other: u8, rm: Rm) {
        let (x, b) = rm.extensions();
        let first = !(reg >> 3 << 7 | x << 6 | b << 5) & 0xe0 | op.map;
        let second = u8::from(op.w) << 7 | (!other & 15) << 3 | op.length << 2 | op.prefix;
        self.put(&[0xc4, first, second, op.opcode]);
        self.modrm(reg, rm, 1, op.immediate.as_slice());
    }

    /// A gather's index is a vector, whose fifth bit is taken from `other`.
    pub fn evex(&mut self, op: Vex, reg: u8, other: u8, rm: Rm) {
        let (x, b) = rm.extensions();
        let first = !((reg >> 3 & 1) << 7 | x << 6 | b << 5 | reg >> 4 << 4) & 0xf0 | op.map;
        let second = u8::from(op.w) << 7 | (!other & 15) << 3 | 4 | op.prefix;
        let third =
            op.length << 5 | u8::from(op.broadcasts) << 4 | (!other >> 4 & 1) << 3 | op.mask;
        self.put(&[0x62, first, second, third, op.opcode]);
        self.modrm(reg, rm, op.scale, op.immediate.as_slice());
    }

    /// Appends the literals, and a table of each label's distance from that table.
    pub fn finish(mut self, table: &[Label]) -> Vec<u8> {
        let literals_start = self.bytes.len().next_multiple_of(LITERAL_BYTES);
        self.bytes.resize(literals_start, 0xcc);
        self.bytes.extend(self.literals.as_flattened().iter().flat_map(|word| word.to_le_bytes()));
        let table_start = self.bytes.len();
        for &label in table {
            self.fixups.push(Fixup {
                at: self.bytes.len(),
                end: table_start,
                to: Place::Label(label),
            });
            self.put(&[0; 4]);
        }
        for Fixup { at, end, to } in self.fixups {
            let target = match to {
                Place::Label(Label(index)) => self.labels[index as usize],
                Place::Local(index) => self.locals[index],
                Place::Literals(offset) => literals_start + offset as usize,
                Place::Table => table_start,
            };
            assert_ne!(target, usize::MAX, "a label was never placed");
            self.bytes[at..at + 4]
                .copy_from_slice(&(target.wrapping_sub(end) as u32).to_le_bytes());
        }
        self.bytes
    }
}
