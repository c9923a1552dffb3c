//! The values of compiled code, and how operands become them.
//!
//! Vectors are 128 bits, which every host has, so a warp is worked on in chunks of four lanes.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, I8X16, I32, I32X4, I64, I64X2};
use cranelift_codegen::ir::{
    AbiParam, Block, ConstantData, Endianness, InstBuilder, MemFlagsData, Signature, Type, Value,
};
use cranelift_frontend::{FuncInstBuilder, FunctionBuilder, Variable};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::plan::Plan;
use super::runtime::Frame;
use crate::interpreter::Row;
use crate::ir::{self, Class, Kernel, LANES, Reg, Source, Special, Ty};
use crate::math::Format;

pub const CHUNK: usize = 4;
pub const CHUNKS: usize = LANES / CHUNK;

/// For the frame and the register file.
pub const TRUSTED: MemFlagsData = MemFlagsData::trusted();
/// For GPU memory, whose addresses have been checked but may not be aligned for a vector.
pub const CHECKED: MemFlagsData = MemFlagsData::new().with_notrap();

/// One chunk: a vector of four words, or two vectors of two double words. A floating-point type
/// marks a result whose NaNs are still the host's, not yet the GPU's.
pub type Vector = SmallVec<[Value; 2]>;

/// A chunk of a register.
#[derive(Clone)]
pub enum Held {
    Value(Vector),
    /// Not loaded until it is used, which spares the host's registers.
    InMemory(Value, i32),
}

/// An affine value: one base for each span, or one for all.
#[derive(Clone, Debug)]
pub struct Scalar {
    pub bases: SmallVec<[Value; 2]>,
    pub stride: i64,
}

impl Scalar {
    pub fn base(&self, span: usize) -> Value {
        self.bases[span % self.bases.len()]
    }
}

/// An operand, as far as it can be worked out before the chunks.
#[derive(Clone, Debug)]
pub enum Input {
    Constant(u64),
    Scalar(Scalar),
    /// A predicate, as a bit for each lane.
    Mask(Value),
    Register(Reg),
    /// `%tid` in a block whose rows do not line up with chunks.
    Thread(u8),
}

pub struct Emitter<'a> {
    pub builder: FunctionBuilder<'a>,
    pub kernel: &'a Kernel,
    pub plan: &'a Plan,
    pub frame: Value,
    pub registers: Value,
    mask: Variable,
    pub used: Variable,
    /// Where the current segment goes if a check fails, once it has a check.
    pub fallback: Option<Block>,
    /// What is known of registers without going to the register file.
    pub known: FxHashMap<u32, Input>,
    /// The values that the segment has given to registers, by register and chunk.
    pub vectors: FxHashMap<(u32, usize), Held>,
    /// The elements that the current instruction has broadcast from memory, by their address.
    pub broadcasts: FxHashMap<(Value, i32), Value>,
    /// Results known to lie between 0 and 1.
    pub saturated: FxHashSet<Value>,
    pub splats: FxHashMap<Value, Value>,
    pub chunk: usize,
}

pub fn scalar_type(wide: bool) -> Type {
    if wide { I64 } else { I32 }
}

pub fn vector_type(wide: bool) -> Type {
    if wide { I64X2 } else { I32X4 }
}

impl<'a> Emitter<'a> {
    pub fn new(
        mut builder: FunctionBuilder<'a>,
        kernel: &'a Kernel,
        plan: &'a Plan,
        [frame, registers, lanes]: [Value; 3],
    ) -> Self {
        let (mask, used) = (builder.declare_var(I32), builder.declare_var(I64));
        let fuel = builder.ins().load(I64, TRUSTED, frame, offset_of!(Frame, used) as i32);
        builder.def_var(used, fuel);
        builder.def_var(mask, lanes);
        let (known, vectors, splats, broadcasts, saturated) = Default::default();
        Self {
            builder,
            kernel,
            plan,
            frame,
            registers,
            mask,
            used,
            fallback: None,
            known,
            vectors,
            splats,
            broadcasts,
            saturated,
            chunk: 0,
        }
    }

    pub fn ins(&mut self) -> FuncInstBuilder<'_, 'a> {
        self.builder.ins()
    }

    pub fn type_of(&self, value: Value) -> Type {
        self.builder.func.dfg.value_type(value)
    }

    /// The running lanes.
    pub fn mask(&mut self) -> Value {
        self.builder.use_var(self.mask)
    }

    pub fn set_mask(&mut self, lanes: Value) {
        self.builder.def_var(self.mask, lanes);
    }

    pub fn spend(&mut self, fuel: u64) {
        let used = self.builder.use_var(self.used);
        let used = self.ins().iadd_imm_u(used, fuel as i64);
        self.builder.def_var(self.used, used);
    }

    pub fn field(&mut self, ty: Type, offset: usize) -> Value {
        self.builder.ins().load(ty, TRUSTED, self.frame, offset as i32)
    }

    pub fn set_field(&mut self, value: Value, offset: usize) {
        self.builder.ins().store(TRUSTED, value, self.frame, offset as i32);
    }

    /// Calls one of the host's functions, which returns a word.
    pub fn call(&mut self, address: usize, arguments: &[Value]) -> Value {
        let mut signature = Signature::new(self.builder.func.signature.call_conv);
        signature.params =
            arguments.iter().map(|&value| AbiParam::new(self.type_of(value))).collect();
        signature.returns = vec![AbiParam::new(I32)];
        let (signature, callee) =
            (self.builder.import_signature(signature), self.ins().iconst(I64, address as i64));
        let call = self.ins().call_indirect(signature, callee, arguments);
        self.builder.inst_results(call)[0]
    }

    pub fn forget(&mut self) {
        self.known.clear();
    }

    /// Hands the segment to the interpreter if `failed` is not zero.
    pub fn guard(&mut self, failed: Value) {
        let fallback = *self.fallback.get_or_insert_with(|| self.builder.create_block());
        let next = self.builder.create_block();
        self.builder.set_cold_block(fallback);
        self.ins().brif(failed, fallback, &[], next, &[]);
        self.builder.switch_to_block(next);
    }

    /// Where one lane of a register lies in the register file.
    pub fn offset(reg: Reg, lane: usize) -> i32 {
        (4 * reg.word as usize + lane * reg.class.ty().bytes() as usize) as i32
    }

    pub fn constant(&mut self, ty: Type, value: u64) -> Value {
        if ty.is_vector() {
            return self.lanes_constant(ty, |_| value);
        }
        self.ins().iconst(ty, (value & (u64::MAX >> (64 - ty.bits()))) as i64)
    }

    pub fn lanes_constant(&mut self, ty: Type, lane: impl Fn(usize) -> u64) -> Value {
        let size = ty.lane_bits() as usize / 8;
        let bytes: ConstantData =
            (0..16).map(|byte| lane(byte / size).to_le_bytes()[byte % size]).collect();
        let handle = self.builder.func.dfg.constants.insert(bytes);
        self.ins().vconst(ty, handle)
    }

    pub fn cast(&mut self, ty: Type, value: Value) -> Value {
        let flags = MemFlagsData::new().with_endianness(Endianness::Little);
        if self.type_of(value) == ty { value } else { self.ins().bitcast(ty, flags, value) }
    }

    /// The words of `a` and then `b`, in a new order.
    pub fn permute(&mut self, a: Value, b: Value, words: [usize; 4]) -> Value {
        let bytes: ConstantData =
            (0..16).map(|byte| (4 * words[byte / 4] + byte % 4) as u8).collect();
        let (order, a, b) = (
            self.builder.func.dfg.immediates.push(bytes),
            self.cast(I8X16, a),
            self.cast(I8X16, b),
        );
        let permuted = self.ins().shuffle(a, b, order);
        self.cast(I32X4, permuted)
    }

    /// Turns four lanes' vectors of four words into four words' vectors of four lanes, or back.
    pub fn transpose(&mut self, [a, b, c, d]: [Value; 4]) -> [Value; 4] {
        let (low, high) = ([0, 4, 1, 5], [2, 6, 3, 7]);
        let [e, f, g, h] = [(a, b, low), (c, d, low), (a, b, high), (c, d, high)]
            .map(|(a, b, words)| self.permute(a, b, words));
        let (low, high) = ([0, 1, 4, 5], [2, 3, 6, 7]);
        [(e, f, low), (e, f, high), (g, h, low), (g, h, high)]
            .map(|(a, b, words)| self.permute(a, b, words))
    }

    /// `yes` where `condition` is all ones, and `no` where it is zero.
    pub fn choose(&mut self, condition: Value, yes: Value, no: Value) -> Value {
        let ty = self.type_of(yes);
        if !ty.is_vector() {
            return self.ins().select(condition, yes, no);
        }
        let (condition, no) = (self.cast(ty, condition), self.cast(ty, no));
        self.ins().bitselect(condition, yes, no)
    }

    /// A vector's exact bits, as integers.
    pub fn bits(&mut self, value: Value) -> Value {
        let ty = self.type_of(value);
        if !ty.lane_type().is_float() {
            return value;
        }
        let nan = self
            .constant(ty.as_int(), Format::of(if ty == F32X4 { Ty::F32 } else { Ty::F64 }).nan());
        let is_nan = self.ins().fcmp(FloatCC::Unordered, value, value);
        self.choose(is_nan, nan, value)
    }

    pub fn input(&mut self, source: Source) -> Input {
        let (shapes, frame) = (&self.plan.shapes, self.frame);
        if let Some(value) = shapes.constant(source) {
            return Input::Constant(value);
        }
        let known = source.reg().and_then(|reg| self.known.get(&reg.index));
        let shape = match (known, source.value, shapes.of(source)) {
            (Some(known), ..) => return known.clone(),
            (_, ir::Value::Reg(reg), _) if reg.class == Class::Pred => {
                return Input::Mask(self.builder.ins().load(
                    I32,
                    TRUSTED,
                    self.registers,
                    Self::offset(reg, 0),
                ));
            }
            (_, ir::Value::Reg(reg), None) => return Input::Register(reg),
            (_, ir::Value::Special(Special::Thread(axis)), None) => return Input::Thread(axis),
            (.., shape) => shape.expect("instructions with other sources are interpreted"),
        };
        let base = |lane: usize| {
            let (ty, pointer, offset) = match source.value {
                ir::Value::Reg(reg) => (
                    scalar_type(reg.class == Class::Wide),
                    self.registers,
                    Self::offset(reg, lane) as usize,
                ),
                ir::Value::Special(Special::Thread(axis)) => (
                    I32,
                    self.field(I64, offset_of!(Frame, thread_rows)),
                    usize::from(axis) * size_of::<Row>() + 4 * lane,
                ),
                ir::Value::Special(Special::Block(axis)) => {
                    (I32, frame, offset_of!(Frame, block_index) + 4 * usize::from(axis))
                }
                ir::Value::Special(Special::Warp) => (I32, frame, offset_of!(Frame, warp)),
                ir::Value::Special(Special::Launch(value)) => {
                    (I64, self.field(I64, offset_of!(Frame, values)), 8 * value as usize)
                }
                _ => return self.ins().iconst(I32, lane as i64),
            };
            self.ins().load(ty, TRUSTED, pointer, offset as i32)
        };
        let bases = (0..LANES)
            .step_by(if shape.per_span { shapes.span() } else { LANES })
            .map(base)
            .collect();
        let input = Input::Scalar(Scalar { bases, stride: shape.stride });
        self.known.extend(source.reg().map(|reg| (reg.index, input.clone())));
        input
    }

    /// A predicate that is known as a bit for each lane.
    pub fn predicate(&mut self, source: Source) -> Value {
        let input = self.input(source);
        self.lane_bits(&input)
    }

    pub fn lane_bits(&mut self, input: &Input) -> Value {
        match *input {
            Input::Mask(mask) => mask,
            Input::Constant(value) => self.constant(I32, value.wrapping_neg()),
            _ => unreachable!("{input:?} is not a mask"),
        }
    }

    /// Keeps the bits of `ty` and extends them, in a scalar or in each lane of a vector.
    fn normalise(&mut self, value: Value, ty: Ty) -> Value {
        let spare = i64::from(self.type_of(value).lane_bits()) - i64::from(ty.bits());
        if spare <= 0 {
            return value;
        }
        let raised = self.ins().ishl_imm_u(value, spare);
        if ty.is_signed() {
            self.ins().sshr_imm_u(raised, spare)
        } else {
            self.ins().ushr_imm_u(raised, spare)
        }
    }

    /// Reads a scalar as `ty`, and gives it a width of 32 or 64 bits.
    pub fn resize(&mut self, value: Value, ty: Ty, wide: bool) -> Value {
        let has = self.type_of(value);
        let value = if has == I64 && (ty.bits() < 64 || !wide) {
            self.ins().ireduce(I32, value)
        } else {
            value
        };
        let value = self.normalise(value, ty);
        match (wide && self.type_of(value) == I32, ty.is_signed() && ty.bits() < 64) {
            (false, _) => value,
            (true, true) => self.ins().sextend(I64, value),
            (true, false) => self.ins().uextend(I64, value),
        }
    }

    /// [`Self::resize`] for a chunk.
    pub fn resize_vector(&mut self, vector: &[Value], ty: Ty, wide: bool) -> Vector {
        let bits: Vector = vector.iter().map(|&part| self.bits(part)).collect();
        let words = match bits[..] {
            [_, _] if wide && ty.bits() == 64 => return bits,
            [low, high] => self.permute(low, high, [0, 2, 4, 6]),
            _ => bits[0],
        };
        let words = if ty == Ty::Pred { words } else { self.normalise(words, ty) };
        match (wide, ty == Ty::Pred || ty.is_signed() && ty.bits() < 64) {
            (false, _) => smallvec![words],
            (true, true) => smallvec![self.ins().swiden_low(words), self.ins().swiden_high(words)],
            (true, false) => smallvec![self.ins().uwiden_low(words), self.ins().uwiden_high(words)],
        }
    }

    /// An affine operand, at a working width.
    pub fn scalar(&mut self, input: &Input, ty: Ty, wide: bool) -> Scalar {
        let Scalar { bases, stride } = match *input {
            Input::Scalar(ref scalar) => scalar.clone(),
            Input::Constant(value) => {
                return Scalar {
                    bases: smallvec![self.constant(scalar_type(wide), value)],
                    stride: 0,
                };
            }
            _ => unreachable!("{input:?} is not affine"),
        };
        let narrow = ty.bits() < 64 || self.type_of(bases[0]) == I32;
        let stride = if narrow || !wide { stride as i32 as i64 } else { stride };
        let bases: SmallVec<_> =
            bases.into_iter().map(|base| self.resize(base, ty, wide)).collect();
        if wide && narrow && stride != 0 {
            // Extension keeps the steps even only if the last lane has not wrapped.
            let least = if ty == Ty::S32 { i32::MIN.into() } else { 0i64 };
            for &base in &bases {
                let last = self
                    .builder
                    .ins()
                    .iadd_imm_s(base, stride * (self.plan.shapes.span() as i64 - 1) - least);
                let wrapped = self.ins().ushr_imm_u(last, 32);
                self.guard(wrapped);
            }
        }
        Scalar { bases, stride }
    }

    /// All ones in the lanes of the current chunk whose bits are set in `mask`.
    pub fn lanes_set(&mut self, mask: Value) -> Value {
        let first = self.chunk * CHUNK;
        let (all, own) = (self.splat(mask), self.lanes_constant(I32X4, |lane| 1 << (first + lane)));
        let set = self.ins().band(all, own);
        self.ins().icmp(IntCC::Equal, set, own)
    }

    fn splat(&mut self, value: Value) -> Value {
        let ty = if self.type_of(value) == I64 { I64X2 } else { I32X4 };
        *self.splats.entry(value).or_insert_with(|| self.builder.ins().splat(ty, value))
    }

    /// Reads the current chunk of a register from memory, as `ty` if that has its width.
    fn load_parts(
        &mut self,
        reg: Reg,
        ty: Type,
        flags: MemFlagsData,
        (pointer, offset): (Value, i32),
    ) -> Vector {
        let own = vector_type(reg.class == Class::Wide);
        let ty = if ty.lane_bits() == own.lane_bits() { ty } else { own };
        (0..ty.lane_bits() as i32 / 32)
            .map(|part| self.ins().load(ty, flags, pointer, offset + 16 * part))
            .collect()
    }

    pub fn load_chunk(&mut self, reg: Reg, ty: Type) -> Vector {
        self.load_parts(reg, ty, TRUSTED, (self.registers, Self::offset(reg, self.chunk * CHUNK)))
    }

    /// The current chunk of an operand, just as it is held. Constants and loads get type `ty`, so
    /// that the host can fold them into the instruction that uses them.
    pub fn held(&mut self, input: &Input, ty: Type) -> Vector {
        let (first, span) = (self.chunk * CHUNK, self.plan.shapes.span());
        match *input {
            Input::Constant(value) => {
                smallvec![self.constant(ty, value); ty.lane_bits() as usize / 32]
            }
            Input::Mask(mask) => smallvec![self.lanes_set(mask)],
            Input::Register(reg) => match self.vectors.get(&(reg.index, self.chunk)) {
                Some(Held::Value(vector)) => vector.clone(),
                Some(&Held::InMemory(pointer, offset)) => {
                    self.load_parts(reg, ty, CHECKED, (pointer, offset))
                }
                None => self.load_chunk(reg, ty),
            },
            Input::Thread(axis) => {
                let rows = self.field(I64, offset_of!(Frame, thread_rows));
                smallvec![self.ins().load(
                    I32X4,
                    TRUSTED,
                    rows,
                    (usize::from(axis) * size_of::<Row>() + 4 * first) as i32
                )]
            }
            Input::Scalar(ref scalar) => {
                let all = self.splat(scalar.base(first / span));
                let wide = self.type_of(all) == I64X2;
                let part = |part: usize| {
                    if scalar.stride == 0 {
                        return all;
                    }
                    let step = |lane: usize| {
                        (scalar.stride as u64).wrapping_mul((first % span + 2 * part + lane) as u64)
                    };
                    let steps = self.lanes_constant(vector_type(wide), step);
                    self.ins().iadd(all, steps)
                };
                (0..=usize::from(wide)).map(part).collect()
            }
        }
    }

    /// The current chunk of an operand, as integers of a working width. A true predicate is all ones.
    pub fn vector(&mut self, input: &Input, ty: Ty, wide: bool) -> Vector {
        match *input {
            Input::Constant(value) if ty == Ty::Pred => {
                self.held(&Input::Constant(value.wrapping_neg()), vector_type(wide))
            }
            Input::Constant(_) => self.held(input, vector_type(wide)),
            _ => {
                let held = self.held(input, vector_type(wide));
                self.resize_vector(&held, ty, wide)
            }
        }
    }
}
