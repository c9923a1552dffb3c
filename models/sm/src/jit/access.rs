//! Compiled loads and stores whose addresses are affine: one check for the warp, then vectors.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I32X4, I64, I64X2};
use cranelift_codegen::ir::{InstBuilder, Value};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::emitter::{CHECKED, CHUNK, CHUNKS, Emitter, Input, Scalar, TRUSTED, Vector};
use super::plan::Method;
use super::runtime::Frame;
use super::shapes::Shapes;
use crate::ir::{self, AtomicOp, Class, Instr, Kernel, Op, Place, Space, Special, Ty};
use crate::memory::tlb::Extent;

/// Accesses with larger steps or offsets than this are checked lane by lane, or on their own.
const MAX_REACH: i64 = 1 << 16;

pub fn place(instr: &Instr) -> Place {
    match instr.op {
        Op::Load(place) | Op::Store(place) | Op::Atomic(_, place) => place,
        other => unreachable!("{other:?} has no place"),
    }
}

/// Whether each lane loads or stores four words, which one of the host's vectors holds.
pub fn moves_quads(instr: &Instr) -> bool {
    let is_narrow = instr.destinations.iter().all(|reg| reg.class == Class::Narrow);
    instr.access_bytes() == 16 && instr.ty.bits() == 32 && is_narrow
}

/// Whether each lane has two words, and the next lane's follow.
fn is_run_of_pairs(instr: &Instr, pointers: &Pointers) -> bool {
    instr.ty.bits() == 32 && instr.access_bytes() == 8 && pointers.start.stride == 8
}

pub fn method(kernel: &Kernel, instr: &Instr, shapes: &Shapes) -> Method {
    let (Place { space, offset, .. }, bytes) = (place(instr), i64::from(instr.access_bytes()));
    let varies = |it| matches!(it, Special::Sm | Special::Frame | Special::Thread(_));
    let even = shapes.of(instr.sources[0]).is_some_and(|shape| {
        shape.stride % bytes == 0 && shape.stride.unsigned_abs() <= MAX_REACH as u64
    });
    match (instr.op, space) {
        _ if space == Space::Local || instr.specials().any(varies) => Method::Interpreted,
        (_, Space::Param) => {
            let end =
                kernel.info.parameters.last().map_or(0, |last| i64::from(last.offset + last.bytes));
            let valid = shapes.constant(instr.sources[0]) == Some(0)
                && (0..=end - bytes).contains(&offset.into());
            if valid && i64::from(offset) % bytes == 0 {
                Method::Fused
            } else {
                Method::Interpreted
            }
        }
        (Op::Load(_) | Op::Store(_), _) if even => Method::Fused,
        (Op::Atomic(AtomicOp::Inc | AtomicOp::Dec, _), _) => Method::Interpreted,
        (Op::Atomic(..), _) if instr.ty.is_float() => Method::Interpreted,
        _ if instr.destinations.iter().any(|&reg| shapes.of_register(reg).is_some()) => {
            Method::Interpreted
        }
        _ => Method::LaneByLane,
    }
}

/// Where an access's first lane is in the host's memory, for each span.
#[derive(Clone)]
pub struct Pointers {
    pub start: Scalar,
    pub offset: i32,
}

/// A pointer into the host's memory, and an offset from it.
pub type Spot = (Value, i32);

/// The offsets from one address that several accesses of a segment use, and one check covers.
struct Window {
    lowest: i64,
    highest: i64,
    checked: Option<Scalar>,
}

pub struct Windows {
    windows: Vec<Window>,
    /// For each instruction that has one, by its place in the segment.
    chosen: FxHashMap<usize, usize>,
}

impl Windows {
    pub fn new(code: &[Instr], shapes: &Shapes) -> Self {
        let (mut windows, mut chosen) = (Vec::<Window>::new(), FxHashMap::default());
        let mut open: Vec<(_, ir::Source, usize)> = Vec::new();
        for (at, instr) in code.iter().enumerate() {
            if let Op::Load(place) | Op::Store(place) = instr.op {
                let (offset, bytes, address) =
                    (i64::from(place.offset), i64::from(instr.access_bytes()), instr.sources[0]);
                let is_store = matches!(instr.op, Op::Store(_));
                let phase = offset.rem_euclid(bytes);
                let kind = (place.space, is_store, bytes, phase, shapes.constant(address));
                let near = |window: &Window| (offset - window.lowest).abs() <= MAX_REACH;
                let found = open.iter().find(|(other, base, index)| {
                    (*other, *base) == (kind, address) && near(&windows[*index])
                });
                let index = found.map_or(windows.len(), |(.., index)| *index);
                if index == windows.len() {
                    windows.push(Window { lowest: offset, highest: offset, checked: None });
                    open.push((kind, address, index));
                }
                let window = &mut windows[index];
                (window.lowest, window.highest) =
                    (window.lowest.min(offset), window.highest.max(offset));
                chosen.insert(at, index);
            }
            open.retain(|(_, base, _)| {
                base.reg().is_none_or(|reg| !instr.destinations.contains(&reg))
            });
        }
        Self { windows, chosen }
    }
}

/// The addresses that an access may use without the interpreter's help.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The first of them, unless that is zero.
    pub first: Option<Value>,
    pub bytes: Value,
    /// Where the first lies in the host's memory.
    pub host: Value,
}

impl Emitter<'_> {
    pub fn bounds(&self, place: Place) -> Bounds {
        if place.space == Space::Shared {
            let bytes = self.field(I64, offset_of!(Frame, shared_bytes));
            return Bounds { first: None, bytes, host: self.field(I64, offset_of!(Frame, shared)) };
        }
        let sites = self.field(I64, offset_of!(Frame, sites));
        let site = place.site as usize * size_of::<Extent>();
        let [first, bytes, target] =
            [offset_of!(Extent, base), offset_of!(Extent, bytes), offset_of!(Extent, target)]
                .map(|field| self.load(I64, TRUSTED, sites, (site + field) as i32));
        let vram = self.field(I64, offset_of!(Frame, vram));
        Bounds { first: Some(first), bytes, host: self.iadd(vram, target) }
    }

    /// Checks that `length` bytes at `address + offset` are in bounds and aligned.
    pub fn check(&mut self, bounds: Bounds, at: (Value, i64), length: i64, align: u32) {
        let address = self.displace(at.0, at.1);
        if align > 1 {
            self.guard(self.band_imm_u(address, i64::from(align) - 1));
        }
        let distance = self.distance(bounds, address);
        let end = self.iadd_imm_s(distance, length);
        // A global address is a full 64 bits, so its end could have wrapped round.
        for limit in bounds.first.map(|_| distance).into_iter().chain([end]) {
            self.guard(self.icmp(IntCC::UnsignedGreaterThan, limit, bounds.bytes));
        }
    }

    pub fn displace(&self, address: Value, offset: i64) -> Value {
        if offset == 0 {
            return address;
        }
        self.iadd(address, self.constant(self.type_of(address), offset as u64))
    }

    fn distance(&self, bounds: Bounds, address: Value) -> Value {
        match bounds.first {
            Some(first) => self.isub(address, first),
            None => self.uextend(I64, address),
        }
    }

    pub fn check_access(
        &mut self,
        instr: &Instr,
        address: &Input,
        windows: &mut Windows,
        at: usize,
    ) -> Pointers {
        let (place, bytes) = (place(instr), instr.access_bytes());
        if place.space == Space::Param {
            let arguments = self.field(I64, offset_of!(Frame, arguments));
            return Pointers { start: Scalar::uniform(arguments), offset: place.offset };
        }
        let window = &mut windows.windows[windows.chosen[&at]];
        let address = self.scalar(address, instr.sources[0].ty, place.space != Space::Shared);
        let sweep = address.stride * (self.plan.shapes.span() as i64 - 1);
        let lowest = window.lowest + sweep.min(0);
        let length = window.highest - window.lowest + sweep.abs() + i64::from(bytes);
        let start = window.checked.get_or_insert_with(|| {
            let bounds = self.bounds(place);
            let locate = |&base: &Value| {
                self.check(bounds, (base, lowest), length, bytes);
                self.iadd(bounds.host, self.distance(bounds, self.displace(base, lowest)))
            };
            Scalar { bases: address.bases.iter().map(locate).collect(), stride: address.stride }
        });
        Pointers { start: start.clone(), offset: (i64::from(place.offset) - lowest) as i32 }
    }

    /// Loads one element, extended to 32 or 64 bits.
    pub fn load_element(&mut self, ty: Ty, (pointer, offset): Spot) -> Value {
        match ty {
            Ty::U8 => self.ins().uload8(I32, CHECKED, pointer, offset),
            Ty::S8 => self.ins().sload8(I32, CHECKED, pointer, offset),
            Ty::U16 => self.ins().uload16(I32, CHECKED, pointer, offset),
            Ty::S16 => self.ins().sload16(I32, CHECKED, pointer, offset),
            _ => self.load(if ty.bits() == 64 { I64 } else { I32 }, CHECKED, pointer, offset),
        }
    }

    pub fn store_element(&mut self, ty: Ty, value: Value, (pointer, offset): Spot) {
        match ty.bits() {
            8 => self.ins().istore8(CHECKED, value, pointer, offset),
            16 => self.ins().istore16(CHECKED, value, pointer, offset),
            _ => self.ins().store(CHECKED, value, pointer, offset),
        };
    }

    fn element_at(&self, instr: &Instr, pointers: &Pointers, element: usize, lane: usize) -> Spot {
        let span = self.plan.shapes.span();
        let within = pointers.start.stride as i32 * (lane % span) as i32
            + element as i32 * instr.ty.bytes() as i32;
        (pointers.start.base(lane / span), pointers.offset + within)
    }

    /// Loads an element whose register is kept as a scalar.
    pub fn load_scalar(
        &mut self,
        instr: &Instr,
        pointers: &Pointers,
        element: usize,
    ) -> Option<Input> {
        let reg = instr.destinations[element];
        self.plan.shapes.of_register(reg)?;
        let load = |span: usize| {
            let at = self.element_at(instr, pointers, element, span * self.plan.shapes.span());
            let value = self.load_element(instr.ty, at);
            self.resize(value, instr.ty, reg.class == Class::Wide)
        };
        let bases = (0..pointers.start.bases.len()).map(load).collect();
        Some(Input::Scalar(Scalar { bases, stride: 0 }))
    }

    /// Where the current chunk lies, if it can be used straight from memory.
    pub fn contiguous_chunk(&self, instr: &Instr, pointers: &Pointers) -> Option<Spot> {
        let whole = instr.ty.bits() == instr.destinations[0].class.ty().bits();
        (whole && pointers.start.stride == instr.ty.bytes().into())
            .then(|| self.element_at(instr, pointers, 0, self.chunk * CHUNK))
    }

    /// The current chunk of each element.
    pub fn load_vectors(&mut self, instr: &Instr, pointers: &Pointers) -> SmallVec<[Vector; 4]> {
        if moves_quads(instr) && pointers.start.stride != 0 {
            let places = [0, 1, 2, 3]
                .map(|lane| self.element_at(instr, pointers, 0, self.chunk * CHUNK + lane));
            return self.load_quads(places).into_iter().map(|element| smallvec![element]).collect();
        }
        if is_run_of_pairs(instr, pointers) {
            let [low, high] = [0, 2].map(|lane| {
                let (pointer, offset) =
                    self.element_at(instr, pointers, 0, self.chunk * CHUNK + lane);
                self.load(I32X4, CHECKED, pointer, offset)
            });
            let elements = [[0, 2, 4, 6], [1, 3, 5, 7]].into_iter();
            return elements.map(|words| smallvec![self.permute(low, high, words)]).collect();
        }
        (0..instr.destinations.len())
            .map(|element| self.load_vector(instr, pointers, element))
            .collect()
    }

    /// A chunk of each of four elements, from the places of its lanes.
    pub fn load_quads(&mut self, places: [(Value, i32); CHUNK]) -> [Value; 4] {
        let quads = places.map(|(pointer, offset)| self.load(I32X4, CHECKED, pointer, offset));
        self.transpose(quads)
    }

    pub fn store_quads(&mut self, elements: [Value; 4], places: [(Value, i32); CHUNK]) {
        for (quad, (pointer, offset)) in self.transpose(elements).into_iter().zip(places) {
            self.ins().store(CHECKED, quad, pointer, offset);
        }
    }

    fn load_vector(&mut self, instr: &Instr, pointers: &Pointers, element: usize) -> Vector {
        let ty = if instr.ty.bits() == 64 { I64X2 } else { I32X4 };
        let stride = pointers.start.stride;
        let (first, lanes) = (self.chunk * CHUNK, ty.lane_count() as usize);
        let part = |first: usize| {
            let at @ (pointer, offset) = self.element_at(instr, pointers, element, first);
            if instr.ty.bits() >= 32 && stride == i64::from(instr.ty.bytes()) {
                return self.load(ty, CHECKED, pointer, offset);
            }
            let all = self.broadcasts.get(&at).copied().unwrap_or_else(|| {
                let value = self.load_element(instr.ty, at);
                self.ins().splat(ty, value)
            });
            self.broadcasts.insert(at, all);
            (1..if stride == 0 { 1 } else { lanes }).fold(all, |vector, lane| {
                let at = self.element_at(instr, pointers, element, first + lane);
                let value = self.load_element(instr.ty, at);
                self.ins().insertlane(vector, value, lane as u8)
            })
        };
        (first..first + CHUNK).step_by(lanes).map(part).collect()
    }

    /// Stores the chunks of each element for a full warp, in vectors.
    fn store_vectors(&mut self, instr: &Instr, pointers: &Pointers, elements: &[Vec<Vector>]) {
        for chunk in 0..CHUNKS {
            let places =
                [0, 1, 2, 3].map(|lane| self.element_at(instr, pointers, 0, chunk * CHUNK + lane));
            let parts: Vector = match elements {
                [only] => only[chunk].clone(),
                [a, b] => [[0, 4, 1, 5], [2, 6, 3, 7]]
                    .map(|words| self.permute(a[chunk][0], b[chunk][0], words))
                    .into(),
                _ => {
                    let quads = [0, 1, 2, 3].map(|element| elements[element][chunk][0]);
                    self.store_quads(quads, places);
                    continue;
                }
            };
            for (part, (pointer, offset)) in parts.into_iter().zip([places[0], places[2]]) {
                self.ins().store(CHECKED, part, pointer, offset);
            }
        }
    }

    /// Stores the chunks of each element: as vectors if the warp is full and they allow it.
    pub fn store(&mut self, instr: &Instr, pointers: &Pointers, elements: &[Vec<Vector>]) {
        let parts = |chunks: &[Vector]| chunks.iter().flatten().copied().collect::<Vec<Value>>();
        let (bytes, after) = (instr.ty.bytes() as usize, self.new_block());
        let is_run = bytes >= 4 && pointers.start.stride == bytes as i64;
        if is_run || moves_quads(instr) || is_run_of_pairs(instr, pointers) {
            let (full, partial) = (self.new_block(), self.new_block());
            let absent = self.bnot(self.mask());
            self.ins().brif(absent, partial, &[], full, &[]);
            self.switch_to(full);
            self.store_vectors(instr, pointers, elements);
            self.ins().jump(after, &[]);
            self.switch_to(partial);
        }
        for (element, chunks) in elements.iter().enumerate() {
            for (index, part) in parts(chunks).into_iter().enumerate() {
                self.set_field(part, offset_of!(Frame, scratch) + 16 * index);
            }
            self.for_each_lane(|emitter, lane| {
                let scratch = offset_of!(Frame, scratch) as i32;
                let value = emitter.lane_of_row(emitter.frame, scratch, bytes == 8, lane);
                let pointer = emitter.lane_of_scalar(&pointers.start, lane);
                let offset = pointers.offset + (element * bytes) as i32;
                emitter.store_element(instr.ty, value, (pointer, offset));
            });
        }
        self.fall_into(after);
    }
}
