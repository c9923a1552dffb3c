//! The values of registers while one segment is compiled, and the way to and from the register file.
//!
//! A warp's lanes are worked on in chunks of one vector. With 64 bits a lane, a chunk has two halves.

use std::cell::{Cell, RefCell};

use egpusim_codegen::Width::{W32, W64};
use egpusim_codegen::{Address, Area, Bank, Graph, Int, Label, Pinned, Value, Width};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{behind, field, in_frame, in_seat, in_window};
use crate::interpreter::{Row, Window};
use crate::ir::{self, Class, Kernel, LANES, Reg, Source, Special, Ty};
use crate::jit::frame::{Tables, scalar_offset};
use crate::jit::plan::Plan;
use crate::jit::shapes::Affine;

/// A vector, or a mask, for each chunk or half of a chunk.
pub type Vectors = SmallVec<[Value; 8]>;

#[derive(Clone)]
pub enum Known {
    /// With the base of each span, which is one and the same unless the shape says otherwise.
    Scalar(Affine, [Value; 2]),
    Lanes(Vectors),
    /// A predicate, as a bit for each lane.
    Bits(Value),
    Masks(Vectors),
}

pub struct Emitter<'a> {
    pub g: &'a Graph,
    pub kernel: &'a Kernel,
    pub plan: &'a Plan,
    pub block: u32,
    /// Where the code goes if a check fails.
    pub fallback: Label,
    window: Window,
    /// What the segment has written, each with the type that it has been extended by, if any.
    known: RefCell<FxHashMap<u32, (Known, Option<Ty>)>>,
    /// By the logarithm of their size, the bits of any of its accesses' addresses.
    address_bits: [Cell<Option<Value>>; 6],
}

pub fn width_of(bits: u32) -> Width {
    if bits == 64 { W64 } else { W32 }
}

impl<'a> Emitter<'a> {
    pub fn new(
        g: &'a Graph,
        kernel: &'a Kernel,
        plan: &'a Plan,
        block: u32,
        fallback: Label,
    ) -> Self {
        let window = Window::of(&kernel.functions[kernel.function_of(block)]);
        Self {
            g,
            kernel,
            plan,
            block,
            fallback,
            window,
            known: RefCell::default(),
            address_bits: Default::default(),
        }
    }

    /// In a chunk.
    pub fn lanes(&self) -> usize {
        self.plan.target.lanes()
    }

    pub fn chunks(&self) -> usize {
        LANES / self.lanes()
    }

    /// Gives the results of some work on each chunk, which the code does one chunk after another.
    pub fn each_chunk<T>(&self, work: impl Fn(usize) -> T) -> SmallVec<[T; 8]> {
        let in_pass = |chunk| {
            self.g.set_pass(chunk);
            work(chunk)
        };
        (0..self.chunks()).map(in_pass).collect()
    }

    pub fn is_whole(&self) -> bool {
        self.plan.lanes.is_whole[self.block as usize]
    }

    /// The running lanes.
    pub fn mask(&self) -> Value {
        if self.is_whole() { self.g.constant(u32::MAX.into()) } else { self.g.pinned(Pinned::Mask) }
    }

    /// A mask of a chunk's running lanes, unless all are sure to be.
    pub fn running(&self, chunk: usize) -> Option<Value> {
        (!self.is_whole()).then(|| self.g.mask_of(self.mask(), chunk * self.lanes()))
    }

    /// The same for vector number `index` of those that have `words` for each lane, side by side.
    pub fn running_words(&self, words: usize, index: usize) -> Option<Value> {
        if words == 1 || self.is_whole() {
            return self.running(index);
        }
        Some(self.g.mask_by(self.mask(), |word| (index * self.lanes() + word) / words))
    }

    /// Leaves the segment to the interpreter if the condition holds.
    pub fn give_up_if(&self, condition: Value) {
        self.g.guard(condition, self.fallback);
    }

    /// Has [`Self::finish_checks`] see to a scalar. Until then, a misaligned load does no harm.
    pub fn check_aligned(&self, address: Value, bytes: usize) {
        let bits = &self.address_bits[bytes.ilog2() as usize];
        bits.set(Some(bits.get().map_or(address, |bits| self.g.int(Int::Or, W32, bits, address))));
    }

    pub fn finish_checks(&self) {
        for (logarithm, bits) in self.address_bits.iter().enumerate() {
            bits.take().inspect(|&bits| {
                self.give_up_if(self.g.int_by(Int::And, W32, bits, (1 << logarithm) - 1))
            });
        }
    }

    /// A bit for each lane, from a mask for each chunk.
    pub fn bits_of(&self, masks: &[Value]) -> Value {
        let g = self.g;
        let each = self.each_chunk(|chunk| {
            g.int_by(Int::Shl, W32, g.bits_of(masks[chunk]), (chunk * self.lanes()) as u64)
        });
        each.into_iter().fold(g.constant(0), |bits, more| g.int(Int::Or, W32, bits, more))
    }

    fn row(&self, reg: Reg, vector: usize) -> Address {
        in_window(self.g, 4 * (reg.word as usize + vector * self.lanes()) as i32)
    }

    fn scalar_place(&self, reg: Reg, span: usize) -> Address {
        in_window(self.g, scalar_offset(self.window, reg, span) as i32)
    }

    /// A source as it is kept: in so many bits, and extended by this type if that is known.
    pub fn fetch(&self, source: Source) -> (Known, Width, Option<Ty>) {
        let (g, shapes) = (self.g, &self.plan.shapes);
        let uniform = |value| Known::Scalar(Affine::UNIFORM, [value; 2]);
        match (source.value, shapes.usage.constant(source)) {
            (_, Some(value)) if source.ty == Ty::Pred => {
                (Known::Bits(g.constant(if value == 0 { 0 } else { u32::MAX.into() })), W32, None)
            }
            (_, Some(value)) => (uniform(g.constant(value)), W64, Some(source.ty)),
            (ir::Value::Reg(reg), _) => {
                let known = self.known.borrow().get(&reg.index).cloned();
                let (known, ty) = known.unwrap_or_else(|| (self.load(reg), None));
                (known, width_of(reg.class.ty().bits()), ty)
            }
            (ir::Value::Special(Special::Launch(value)), _) => {
                let place = in_frame!(g, values).plus(8 * value as usize);
                (
                    uniform(g.load(source.ty.bytes().max(4) as usize, place)),
                    width_of(source.ty.bits()),
                    None,
                )
            }
            (ir::Value::Special(special), _) => {
                (self.special(special, shapes.of(source)), W32, None)
            }
            (ir::Value::Constant(_), None) => unreachable!("a constant is known"),
        }
    }

    fn load(&self, reg: Reg) -> Known {
        let (g, words) = (self.g, reg.class.ty().bytes() as usize / 4);
        match self.plan.shapes.of_register(reg) {
            _ if let Some(offset) = self.plan.shapes.usage.of(reg).parameter => {
                let place =
                    field(g, Pinned::Frame, Tables::of(self.kernel).arguments + offset as usize);
                Known::Scalar(Affine::UNIFORM, [g.load(4 * words, place); 2])
            }
            _ if reg.class == Class::Pred => Known::Bits(g.load(4, self.row(reg, 0))),
            Some(shape) => {
                let base = |span| {
                    g.load(4 * words, self.scalar_place(reg, span * usize::from(shape.per_span)))
                };
                Known::Scalar(shape, [0, 1].map(base))
            }
            None => Known::Lanes(
                (0..words * self.chunks())
                    .map(|index| g.load_lanes(4, self.row(reg, index)))
                    .collect(),
            ),
        }
    }

    fn special(&self, special: Special, shape: Option<Affine>) -> Known {
        let g = self.g;
        let base = |span: usize| match special {
            Special::Thread(axis) => {
                g.load(4, in_seat!(g, thread).plus(8 * usize::from(axis) + 4 * span))
            }
            Special::Lane => g.constant((span * LANES / 2) as u64),
            Special::Warp => g.load(4, in_seat!(g, index)),
            Special::Frame => g.load(4, in_seat!(g, frame)),
            Special::Block(axis) => {
                g.load(4, in_frame!(g, block_index).plus(4 * usize::from(axis)))
            }
            Special::Sm | Special::Launch(_) => unreachable!("{special:?} is not read here"),
        };
        match (special, shape) {
            (Special::Thread(axis), None) => {
                let row = behind(g, in_seat!(g, thread_rows), Area::Private)
                    .plus(size_of::<Row>() * usize::from(axis));
                Known::Lanes(
                    (0..self.chunks())
                        .map(|chunk| g.load_lanes(4, row.plus(4 * chunk * self.lanes())))
                        .collect(),
                )
            }
            (_, shape) => {
                let shape = shape.expect("only a thread's index can vary");
                Known::Scalar(shape, [base(0), base(usize::from(shape.per_span))])
            }
        }
    }

    /// Extends a scalar or a vector by a type, as far as `width` goes.
    pub fn extend(&self, value: Value, ty: Ty, width: Width) -> Value {
        let (g, spare) = (self.g, u64::from(width.bits().saturating_sub(ty.bits())));
        match g.bank(value) {
            _ if spare == 0 => value,
            Bank::Scalar if width == W32 => {
                g.extend(g.extend(value, ty.bits(), ty.is_signed()), 32, false)
            }
            Bank::Scalar => g.extend(value, ty.bits(), ty.is_signed()),
            _ if ty.is_signed() => {
                g.int_by(Int::Sar, width, g.int_by(Int::Shl, width, value, spare), spare)
            }
            _ => g.int_by(Int::And, width, value, u64::MAX >> (64 - ty.bits())),
        }
    }

    /// The base of one span of an affine source, extended by its type.
    pub fn base(&self, source: Source, span: usize, width: Width) -> Value {
        match self.fetch(source) {
            (Known::Scalar(_, bases), kept, _) => {
                let ty = if source.ty.bits() > kept.bits() { Ty::U32 } else { source.ty };
                self.g.extend(self.extend(bases[span], ty, width), width.bits(), false)
            }
            (Known::Bits(bits), ..) => bits,
            _ => unreachable!("{source:?} is not affine"),
        }
    }

    /// A chunk of a source as it is kept, or a half of one. It may be a scalar, for every lane.
    fn kept(&self, known: &Known, width: Width, chunk: usize, half: usize) -> Value {
        let (g, span) = (self.g, self.plan.shapes.span());
        match known {
            Known::Lanes(vectors) => vectors[if width == W64 { 2 * chunk + half } else { chunk }],
            Known::Scalar(shape, bases) => {
                let first = chunk * self.lanes() + half * self.lanes() / 2;
                if shape.stride == 0 {
                    return bases[first / span];
                }
                let steps =
                    g.literal(width, |lane| (shape.stride * (first % span + lane) as i64) as u64);
                g.int(Int::Add, width, steps, bases[first / span])
            }
            Known::Bits(_) | Known::Masks(_) => unreachable!("a predicate is no number"),
        }
    }

    /// A chunk of a source in 32-bit lanes, with anything above the bits of its type.
    pub fn raw(&self, source: Source, chunk: usize) -> Value {
        match self.fetch(source) {
            (known @ Known::Lanes(_), W64, _) => {
                self.g.narrow([0, 1].map(|half| self.kept(&known, W64, chunk, half)))
            }
            (known, ..) => self.kept(&known, W32, chunk, 0),
        }
    }

    /// The same, extended by its type.
    pub fn words(&self, source: Source, chunk: usize) -> Value {
        let (raw, is_extended) = (self.raw(source, chunk), self.fetch(source).2 == Some(source.ty));
        let words = if is_extended { raw } else { self.extend(raw, source.ty, W32) };
        if self.g.bank(words) == Bank::Scalar { self.g.extend(words, 32, false) } else { words }
    }

    /// The halves of a chunk of a source in 64-bit lanes, extended by its type.
    pub fn doubles(&self, source: Source, chunk: usize) -> [Value; 2] {
        let (g, (known, width, _)) = (self.g, self.fetch(source));
        if width == W64 && source.ty.bits() == 64 {
            return [0, 1].map(|half| self.kept(&known, W64, chunk, half));
        }
        let (words, signed) =
            (self.words(source, chunk), source.ty.is_signed() && source.ty.bits() < 64);
        match g.bank(words) {
            Bank::Scalar => [g.extend(words, 32, signed); 2],
            _ => g.widen(words, signed),
        }
    }

    /// A predicate as a bit for each lane.
    pub fn bits(&self, source: Source) -> Value {
        self.as_bits(&self.fetch(source).0)
    }

    fn as_bits(&self, known: &Known) -> Value {
        match known {
            Known::Bits(bits) => *bits,
            Known::Masks(masks) => self.bits_of(masks),
            _ => unreachable!("a number is no predicate"),
        }
    }

    /// A chunk of a predicate, as a mask or, if it is the same in every lane, a scalar.
    pub fn condition(&self, source: Source, chunk: usize) -> Value {
        match self.fetch(source).0 {
            Known::Masks(masks) => masks[chunk],
            _ if self.plan.shapes.of(source).is_some() => self.bits(source),
            _ => self.g.mask_of(self.bits(source), chunk * self.lanes()),
        }
    }

    /// Gives a register a result of type `ty`: one vector for each chunk, or two if that has 64 bits.
    pub fn define_lanes(&self, reg: Reg, ty: Ty, vectors: &[Value]) {
        let (g, is_wide) = (self.g, vectors.len() > self.chunks());
        let is_read_wider = self.plan.shapes.usage.of(reg).bits_read > ty.bits();
        let chunks = self.each_chunk(|chunk| -> SmallVec<[Value; 2]> {
            let halves = || [0, 1].map(|half| g.splat(W64, vectors[2 * chunk + half]));
            if reg.class == Class::Wide && ty.bits() == 64 {
                return halves().into();
            }
            let words = if is_wide { g.narrow(halves()) } else { g.splat(W32, vectors[chunk]) };
            let words = if is_read_wider { self.extend(words, ty, W32) } else { words };
            if reg.class == Class::Wide {
                g.widen(words, ty.is_signed()).into()
            } else {
                [words][..].into()
            }
        });
        self.define(
            reg,
            Known::Lanes(chunks.into_iter().flatten().collect()),
            is_read_wider.then_some(ty),
        );
    }

    /// The same for an affine result, with the base of each span.
    pub fn define_scalar(&self, reg: Reg, ty: Ty, shape: Affine, bases: [Value; 2]) {
        let width = width_of(reg.class.ty().bits());
        let known = match reg.class {
            Class::Pred => Known::Bits(bases[0]),
            _ => Known::Scalar(shape, bases.map(|base| self.extend(base, ty, width))),
        };
        self.define(reg, known, Some(ty));
    }

    pub fn define_masks(&self, reg: Reg, masks: &[Value]) {
        self.define(reg, Known::Masks(masks.iter().map(|&mask| self.g.mask(mask)).collect()), None);
    }

    pub fn define(&self, reg: Reg, known: Known, extended_by: Option<Ty>) {
        self.known.borrow_mut().insert(reg.index, (known, extended_by));
    }

    /// Writes what the segment has given a register to the register file.
    pub fn keep(&self, reg: Reg) {
        if self.plan.shapes.usage.of(reg).is_fixed() {
            return;
        }
        let (g, known) = (self.g, self.known.borrow()[&reg.index].0.clone());
        let is_contended = self.plan.shapes.is_contended(self.kernel, self.block as usize, reg);
        let words = reg.class.ty().bytes() as usize / 4;
        match (self.plan.shapes.of_register(reg), &known) {
            (_, Known::Bits(_) | Known::Masks(_)) => {
                let mut bits = self.as_bits(&known);
                if is_contended {
                    let others = g.int(Int::AndNot, W32, g.load(4, self.row(reg, 0)), self.mask());
                    bits = g.int(Int::Or, W32, g.int(Int::And, W32, bits, self.mask()), others);
                }
                g.store(4, self.row(reg, 0), bits);
            }
            (Some(shape), Known::Scalar(_, bases)) => {
                for (span, &base) in bases.iter().enumerate().take(1 + usize::from(shape.per_span))
                {
                    g.store(4 * words, self.scalar_place(reg, span), base);
                }
            }
            (Some(_), Known::Lanes(_)) => unreachable!("{reg:?} is affine"),
            (None, _) => drop(self.each_chunk(|chunk| {
                let width = width_of(32 * words as u32);
                for (half, index) in (words * chunk..words * (chunk + 1)).enumerate() {
                    let vector = g.splat(width, self.kept(&known, width, chunk, half));
                    let running = self.running_words(words, index).filter(|_| is_contended);
                    g.store_lanes(4, self.row(reg, index), vector, running);
                }
            })),
        }
    }
}
