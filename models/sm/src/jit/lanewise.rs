//! Compiled gathers, scatters and atomics, which take the lanes one at a time.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use smallvec::SmallVec;

use super::access::{Bounds, moves_quads, place};
use super::emitter::{CHUNK, CHUNKS, Emitter, Input, Scalar, TRUSTED, scalar_type, vector_type};
use crate::ir::{AtomicOp, Class, Instr, LANES, Op, Reg, Ty};

#[derive(Clone, Copy)]
enum Lane {
    Fixed(usize),
    /// By a loop.
    Counted(Value),
}

impl Emitter<'_> {
    /// Emits `body` in a loop. It gets the lane's number as a 64-bit value.
    pub fn for_each_lane(&mut self, body: impl FnOnce(&mut Self, Value)) {
        let (top, after, mask) = (self.new_block(), self.new_block(), self.mask());
        let left = self.builder.get_mut().append_block_param(top, I64);
        let mask = self.uextend(I64, mask);
        self.ins().jump(top, &[mask.into()]);
        self.switch_to(top);
        let lane = self.ins().ctz(left);
        body(self, lane);
        let left = self.band(left, self.iadd_imm_s(left, -1));
        self.ins().brif(left, top, &[left.into()], after, &[]);
        self.switch_to(after);
    }

    fn lane_pointer(&self, row: Value, wide: bool, lane: Value) -> Value {
        self.iadd(row, self.ishl_imm_u(lane, if wide { 3 } else { 2 }))
    }

    pub fn lane_of_row(&self, base: Value, offset: i32, wide: bool, lane: Value) -> Value {
        self.load(scalar_type(wide), TRUSTED, self.lane_pointer(base, wide, lane), offset)
    }

    pub fn lane_of_scalar(&self, scalar: &Scalar, lane: Value) -> Value {
        let (span, ty) = (self.plan.shapes.span() as i64, self.type_of(scalar.bases[0]));
        let mut base = scalar.bases[0];
        for (index, &later) in (1..).zip(&scalar.bases[1..]) {
            let reached = self.icmp_imm_u(IntCC::UnsignedGreaterThanOrEqual, lane, index * span);
            base = self.select(reached, later, base);
        }
        if scalar.stride == 0 {
            return base;
        }
        let distance = self.imul_imm_s(self.band_imm_u(lane, span - 1), scalar.stride);
        self.iadd(base, if ty == I32 { self.ireduce(I32, distance) } else { distance })
    }

    /// Where one lane of a register is.
    fn lane_place(&self, reg: Reg, lane: Lane) -> (Value, i32) {
        match lane {
            Lane::Fixed(lane) => (self.registers, Self::offset(reg, lane)),
            Lane::Counted(lane) => (
                self.lane_pointer(self.registers, reg.class == Class::Wide, lane),
                Self::offset(reg, 0),
            ),
        }
    }

    fn lane_of(&mut self, input: &Input, ty: Ty, lane: Lane) -> Value {
        let (wide, span) = (ty.bits() == 64, self.plan.shapes.span());
        let held = match (input, lane) {
            (&Input::Constant(value), _) => self.constant(scalar_type(wide), value),
            (Input::Scalar(scalar), Lane::Counted(lane)) => self.lane_of_scalar(scalar, lane),
            (Input::Scalar(scalar), Lane::Fixed(lane)) => self.displace(
                scalar.base(lane / span),
                scalar.stride.wrapping_mul((lane % span) as i64),
            ),
            (&Input::Register(reg), _) => {
                let (pointer, offset) = self.lane_place(reg, lane);
                self.load(scalar_type(reg.class == Class::Wide), TRUSTED, pointer, offset)
            }
            _ => unreachable!("{input:?} cannot be an operand of an access"),
        };
        self.resize(held, ty, wide)
    }

    /// A full warp is checked in vectors and then unrolled. Fewer lanes take two loops.
    pub fn access_lane_by_lane(&mut self, instr: &Instr, outputs: &[Reg]) {
        let inputs: SmallVec<[Input; 3]> =
            instr.sources.iter().map(|&source| self.input(source)).collect();
        let (place, address_type, bytes) =
            (place(instr), instr.sources[0].ty, instr.access_bytes());
        let (bounds, offset) = (self.bounds(place), i64::from(place.offset));
        let origin = bounds.first.map_or(bounds.host, |first| self.isub(bounds.host, first));
        let pointer = |emitter: &mut Self, lane| {
            let address = emitter.lane_of(&inputs[0], address_type, lane);
            let address = emitter.displace(address, offset);
            let address = emitter.resize(address, address_type, true);
            emitter.iadd(origin, address)
        };
        let perform = |emitter: &mut Self, lane| {
            let pointer = pointer(emitter, lane);
            emitter.access_lane(instr, (&inputs[1..], outputs), lane, pointer);
        };
        let [full, partial, after] = [(); 3].map(|()| self.new_block());
        let absent = self.bnot(self.mask());
        self.ins().brif(absent, partial, &[], full, &[]);
        self.switch_to(full);
        self.check_all_lanes(instr, &inputs[0], bounds);
        if moves_quads(instr) {
            for chunk in 0..CHUNKS {
                self.chunk = chunk;
                let places =
                    [0, 1, 2, 3].map(|lane| (pointer(self, Lane::Fixed(chunk * CHUNK + lane)), 0));
                self.access_quads(instr, (&inputs[1..], outputs), places);
            }
        } else {
            for lane in 0..LANES {
                perform(self, Lane::Fixed(lane));
            }
        }
        self.ins().jump(after, &[]);
        self.switch_to(partial);
        self.for_each_lane(|emitter, lane| {
            let address = emitter.lane_of(&inputs[0], address_type, Lane::Counted(lane));
            emitter.check(bounds, (address, offset), bytes.into(), bytes);
        });
        self.for_each_lane(|emitter, lane| perform(emitter, Lane::Counted(lane)));
        self.fall_into(after);
    }

    /// An address is in bounds if neither its distance from the first valid one nor that to the
    /// last is negative. Nothing that it can reach is large enough for either to overflow.
    fn check_all_lanes(&mut self, instr: &Instr, address: &Input, bounds: Bounds) {
        let (address_type, bytes) = (instr.sources[0].ty, i64::from(instr.access_bytes()));
        let wide = address_type.bits() == 64;
        let offset = self.constant(I64, i64::from(place(instr).offset) as u64);
        let shift = bounds.first.map_or(offset, |first| self.isub(offset, first));
        let last = self.iadd_imm_s(bounds.bytes, -bytes);
        if let Some(first) = bounds.first {
            self.guard(self.band_imm_u(first, bytes - 1));
        }
        let [shift, last] = [shift, last].map(|value| {
            let value = self.resize(value, Ty::U64, wide);
            self.ins().splat(vector_type(wide), value)
        });
        let [mut distances, mut rooms] = [self.constant(vector_type(wide), 0); 2];
        for chunk in 0..CHUNKS {
            self.chunk = chunk;
            for part in self.vector(address, address_type, wide) {
                let distance = self.iadd(part, shift);
                let room = self.isub(last, distance);
                (distances, rooms) = (self.bor(distances, distance), self.bor(rooms, room));
            }
        }
        let low_bits = self.constant(vector_type(wide), bytes as u64 - 1);
        let (either, misaligned) = (self.bor(distances, rooms), self.band(distances, low_bits));
        for failed in [self.vhigh_bits(I32, either), self.ins().vany_true(misaligned)] {
            self.guard(failed);
        }
    }

    /// The current chunk of an access that [`moves_quads`].
    fn access_quads(
        &mut self,
        instr: &Instr,
        (values, outputs): (&[Input], &[Reg]),
        places: [(Value, i32); CHUNK],
    ) {
        if !values.is_empty() {
            let elements =
                [0, 1, 2, 3].map(|element| self.vector(&values[element], instr.ty, false)[0]);
            return self.store_quads(elements, places);
        }
        for (&reg, element) in instr.destinations.iter().zip(self.load_quads(places)) {
            if outputs.contains(&reg) {
                let (pointer, offset) = self.lane_place(reg, Lane::Fixed(self.chunk * CHUNK));
                self.put(element, pointer, offset);
            }
        }
    }

    fn access_lane(
        &mut self,
        instr: &Instr,
        (values, outputs): (&[Input], &[Reg]),
        lane: Lane,
        pointer: Value,
    ) {
        let ty = instr.ty;
        let element = |index: usize| (pointer, (index as u32 * instr.ty.bytes()) as i32);
        let mut values: SmallVec<[Value; 4]> =
            values.iter().map(|input| self.lane_of(input, ty, lane)).collect();
        let mut loaded: SmallVec<[Value; 4]> = SmallVec::new();
        if let Op::Atomic(op, _) = instr.op {
            loaded.push(self.load_element(ty, element(0)));
            values = [self.update(op, ty, loaded[0], &values)].into_iter().collect();
        } else {
            let elements = 0..instr.destinations.len();
            loaded.extend(elements.map(|index| self.load_element(ty, element(index))));
        }
        for (index, value) in values.into_iter().enumerate() {
            self.store_element(ty, value, element(index));
        }
        let results = instr.destinations.iter().zip(loaded);
        for (&reg, value) in results.filter(|(reg, _)| outputs.contains(reg)) {
            let (value, (pointer, offset)) =
                (self.resize(value, ty, reg.class == Class::Wide), self.lane_place(reg, lane));
            self.put(value, pointer, offset);
        }
    }

    /// Kernels with global atomics run on one host thread, so nothing here need be atomic.
    fn update(&mut self, op: AtomicOp, ty: Ty, old: Value, operands: &[Value]) -> Value {
        let b = operands[0];
        match (op, ty.is_signed()) {
            (AtomicOp::Add, _) => self.iadd(old, b),
            (AtomicOp::Min, true) => self.smin(old, b),
            (AtomicOp::Min, false) => self.umin(old, b),
            (AtomicOp::Max, true) => self.smax(old, b),
            (AtomicOp::Max, false) => self.ins().umax(old, b),
            (AtomicOp::And, _) => self.band(old, b),
            (AtomicOp::Or, _) => self.bor(old, b),
            (AtomicOp::Xor, _) => self.bxor(old, b),
            (AtomicOp::Exch, _) => b,
            (AtomicOp::Cas, _) => self.select(self.icmp(IntCC::Equal, old, b), operands[1], old),
            (AtomicOp::Inc | AtomicOp::Dec, _) => unreachable!("{op:?} is interpreted"),
        }
    }
}
