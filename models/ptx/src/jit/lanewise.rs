//! Compiled gathers, scatters and atomics: loops over the running lanes.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use smallvec::SmallVec;

use super::access::place;
use super::emitter::{Emitter, Input, Scalar, TRUSTED, scalar_type};
use crate::ir::{AtomicOp, Class, Instr, Op, Reg, Ty};

impl Emitter<'_> {
    /// Emits `body` in a loop. It gets the lane's number as a 64-bit value.
    pub fn for_each_lane(&mut self, body: impl FnOnce(&mut Self, Value)) {
        let (top, after, mask) =
            (self.builder.create_block(), self.builder.create_block(), self.mask());
        let (left, mask) =
            (self.builder.append_block_param(top, I64), self.ins().uextend(I64, mask));
        self.ins().jump(top, &[mask.into()]);
        self.builder.switch_to_block(top);
        let lane = self.ins().ctz(left);
        body(self, lane);
        let borrowed = self.ins().iadd_imm_s(left, -1);
        let left = self.ins().band(left, borrowed);
        self.ins().brif(left, top, &[left.into()], after, &[]);
        self.builder.switch_to_block(after);
    }

    fn lane_pointer(&mut self, row: Value, wide: bool, lane: Value) -> Value {
        let distance = self.ins().ishl_imm_u(lane, if wide { 3 } else { 2 });
        self.ins().iadd(row, distance)
    }

    pub fn lane_of_row(&mut self, base: Value, offset: i32, wide: bool, lane: Value) -> Value {
        let pointer = self.lane_pointer(base, wide, lane);
        self.ins().load(scalar_type(wide), TRUSTED, pointer, offset)
    }

    pub fn lane_of_scalar(&mut self, scalar: &Scalar, lane: Value) -> Value {
        let (span, ty) = (self.plan.shapes.span() as i64, self.type_of(scalar.bases[0]));
        let base =
            (1..).zip(&scalar.bases[1..]).fold(scalar.bases[0], |earlier, (index, &base)| {
                let reached =
                    self.ins().icmp_imm_u(IntCC::UnsignedGreaterThanOrEqual, lane, index * span);
                self.ins().select(reached, base, earlier)
            });
        if scalar.stride == 0 {
            return base;
        }
        let within = self.ins().band_imm_u(lane, span - 1);
        let distance = self.ins().imul_imm_s(within, scalar.stride);
        let distance = if ty == I32 { self.ins().ireduce(I32, distance) } else { distance };
        self.ins().iadd(base, distance)
    }

    fn lane_of(&mut self, input: &Input, ty: Ty, lane: Value) -> Value {
        let wide = ty.bits() == 64;
        let held = match *input {
            Input::Constant(value) => self.constant(scalar_type(wide), value),
            Input::Scalar(ref scalar) => self.lane_of_scalar(scalar, lane),
            Input::Register(reg) => self.lane_of_row(
                self.registers,
                Self::offset(reg, 0),
                reg.class == Class::Wide,
                lane,
            ),
            _ => unreachable!("{input:?} cannot be an operand of an access"),
        };
        self.resize(held, ty, wide)
    }

    fn set_lane(&mut self, reg: Reg, ty: Ty, lane: Value, value: Value) {
        let wide = reg.class == Class::Wide;
        let (value, pointer) =
            (self.resize(value, ty, wide), self.lane_pointer(self.registers, wide, lane));
        self.ins().store(TRUSTED, value, pointer, Self::offset(reg, 0));
    }

    pub fn access_lane_by_lane(&mut self, instr: &Instr) {
        let inputs: SmallVec<[Input; 3]> =
            instr.sources.iter().map(|&source| self.input(source)).collect();
        let (place, ty, bytes) = (place(instr), instr.ty, instr.access_bytes());
        let bounds = self.bounds(place);
        let address = |emitter: &mut Self, lane| {
            (emitter.lane_of(&inputs[0], instr.sources[0].ty, lane), i64::from(place.offset))
        };
        // A load can be abandoned half-way; anything that writes memory is checked in full first.
        let is_load = matches!(instr.op, Op::Load(_));
        if !is_load {
            self.for_each_lane(|emitter, lane| {
                let address = address(emitter, lane);
                emitter.check(bounds, address, bytes.into(), bytes);
            });
        }
        self.for_each_lane(|emitter, lane| {
            let address = address(emitter, lane);
            if is_load {
                emitter.check(bounds, address, bytes.into(), bytes);
            }
            let pointer = emitter.host_address(bounds, address);
            let element = |index: usize| (pointer, (index as u32 * ty.bytes()) as i32);
            let mut values: SmallVec<[Value; 4]> =
                inputs[1..].iter().map(|input| emitter.lane_of(input, ty, lane)).collect();
            let mut loaded: SmallVec<[Value; 4]> = SmallVec::new();
            if let Op::Atomic(op, _) = instr.op {
                loaded.push(emitter.load_element(ty, element(0)));
                values = [emitter.update(op, ty, loaded[0], &values)].into_iter().collect();
            } else {
                loaded.extend(
                    (0..instr.destinations.len())
                        .map(|index| emitter.load_element(ty, element(index))),
                );
            }
            values
                .into_iter()
                .enumerate()
                .for_each(|(index, value)| emitter.store_element(ty, value, element(index)));
            instr
                .destinations
                .iter()
                .zip(loaded)
                .for_each(|(&reg, value)| emitter.set_lane(reg, ty, lane, value));
        });
    }

    /// Kernels with global atomics run on one host thread, so nothing here need be atomic.
    fn update(&mut self, op: AtomicOp, ty: Ty, old: Value, operands: &[Value]) -> Value {
        let b = operands[0];
        match (op, ty.is_signed()) {
            (AtomicOp::Add, _) => self.ins().iadd(old, b),
            (AtomicOp::Min, true) => self.ins().smin(old, b),
            (AtomicOp::Min, false) => self.ins().umin(old, b),
            (AtomicOp::Max, true) => self.ins().smax(old, b),
            (AtomicOp::Max, false) => self.ins().umax(old, b),
            (AtomicOp::And, _) => self.ins().band(old, b),
            (AtomicOp::Or, _) => self.ins().bor(old, b),
            (AtomicOp::Xor, _) => self.ins().bxor(old, b),
            (AtomicOp::Exch, _) => b,
            (AtomicOp::Cas, _) => {
                let matches = self.ins().icmp(IntCC::Equal, old, b);
                self.ins().select(matches, operands[1], old)
            }
            (AtomicOp::Inc | AtomicOp::Dec, _) => unreachable!("{op:?} is interpreted"),
        }
    }
}
