//! Compiled integer and predicate instructions, in scalars and in vectors.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use smallvec::SmallVec;

use super::emitter::{CHUNK, Emitter, Input, Scalar, Vector, vector_type};
use super::shapes::{Affine, Shapes, is_wide};
use crate::ir::{self, Class, Comparison, Instr, IntOp, LANES, Special, Ty};

pub fn is_compiled(op: IntOp, instr: &Instr, shapes: &Shapes) -> bool {
    let sources = &instr.sources;
    let scalar = shapes.of_register(instr.destinations[0]).is_some();
    let alike = sources.len() < 2 || sources[0].ty == sources[1].ty;
    let supported = match op {
        IntOp::Move | IntOp::Add | IntOp::Sub | IntOp::Mul | IntOp::MulAdd | IntOp::Abs => true,
        IntOp::And | IntOp::Or | IntOp::Xor | IntOp::Pack => true,
        IntOp::Min | IntOp::Max | IntOp::Compare(_) => alike && sources[0].ty != Ty::Pred,
        IntOp::Select => !scalar || shapes.of(sources[2]) == Some(Affine::UNIFORM),
        IntOp::MulHigh => sources[0].ty.bits() <= 32,
        IntOp::Div | IntOp::Rem => scalar,
        IntOp::ShiftLeft | IntOp::ShiftRight => {
            shapes.constant(sources[1]).is_some()
                || shapes.of(sources[1]).is_some_and(|amount| amount.stride == 0)
        }
        _ => false,
    };
    supported && !instr.specials().any(|it| matches!(it, Special::Sm | Special::Frame))
}

fn works_wide(op: IntOp, instr: &Instr) -> bool {
    is_wide(instr) || op == IntOp::MulHigh
}

fn condition(comparison: Comparison, signed: bool) -> Result<IntCC, bool> {
    let signed_condition = match (comparison.less, comparison.equal, comparison.greater) {
        (false, true, false) => IntCC::Equal,
        (true, false, true) => IntCC::NotEqual,
        (true, false, false) => IntCC::SignedLessThan,
        (true, true, false) => IntCC::SignedLessThanOrEqual,
        (false, false, true) => IntCC::SignedGreaterThan,
        (false, true, true) => IntCC::SignedGreaterThanOrEqual,
        (always, ..) => return Err(always),
    };
    Ok(if signed { signed_condition } else { signed_condition.unsigned() })
}

impl Emitter<'_> {
    /// The result, if it needs no vectors.
    pub fn scalar_integer(&mut self, op: IntOp, instr: &Instr, inputs: &[Input]) -> Option<Input> {
        let (reg, wide) = (instr.destinations[0], works_wide(op, instr));
        if reg.class == Class::Pred {
            return self.scalar_predicate(op, instr, inputs).map(Input::Mask);
        }
        let stride = self.plan.shapes.of_register(reg)?.stride;
        let operand = |(input, source): (&Input, &ir::Source)| match source.ty {
            Ty::Pred => {
                let bits = self.lane_bits(input);
                Scalar::uniform(self.band(bits, self.mask()))
            }
            ty => self.scalar(input, ty, wide),
        };
        let operands: SmallVec<[Scalar; 3]> =
            inputs.iter().zip(&instr.sources).map(operand).collect();
        let base = |span: usize| {
            let values: SmallVec<[Value; 3]> =
                operands.iter().map(|operand| operand.base(span)).collect();
            let result = self.integer(op, instr, &values);
            let is_guess = matches!(op, IntOp::And | IntOp::ShiftRight | IntOp::Div | IntOp::Rem);
            if is_guess && operands[0].stride != 0 {
                let ends = [(values[0], operands[0].stride), (result, stride)];
                self.check_guess(op, instr, values[1], ends);
            }
            self.resize(result, instr.ty, reg.class == Class::Wide)
        };
        let spans = operands.iter().map(|operand| operand.bases.len()).max()?;
        Some(Input::Scalar(Scalar { bases: (0..spans).map(base).collect(), stride }))
    }

    /// Each guess holds for a whole span if it holds at both ends. `firsts` are the first operand and
    /// the result in the span's first lane, each with its stride.
    fn check_guess(&mut self, op: IntOp, instr: &Instr, b: Value, firsts: [(Value, i64); 2]) {
        let steps = self.plan.shapes.span() as i64 - 1;
        let [last, expected] = firsts.map(|(first, stride)| {
            self.iadd(first, self.constant(self.type_of(first), (stride * steps) as u64))
        });
        let actual = self.integer(op, instr, &[last, b]);
        self.guard(self.bxor(actual, expected));
    }

    fn scalar_predicate(&mut self, op: IntOp, instr: &Instr, inputs: &[Input]) -> Option<Value> {
        let stride = |input: &Input| match input {
            Input::Constant(_) | Input::Mask(_) => Some(0),
            Input::Scalar(scalar) => Some(scalar.stride),
            _ => None,
        };
        let strides: SmallVec<[i64; 3]> = inputs.iter().map(stride).collect::<Option<_>>()?;
        let IntOp::Compare(comparison) = op else {
            let masks: SmallVec<[Value; 3]> =
                inputs.iter().map(|input| self.lane_bits(input)).collect();
            return Some(match op {
                IntOp::Select => self.bitselect(masks[2], masks[0], masks[1]),
                _ => self.integer(op, instr, &masks),
            });
        };
        let ty = instr.sources[0].ty;
        let (less, greater) = (comparison.greater, comparison.less);
        let (first, second, comparison) = match strides[..] {
            [0, 0] => (0, 1, comparison),
            [1, 0] if ty.bits() >= 32 => (0, 1, comparison),
            [0, 1] if ty.bits() >= 32 => (1, 0, Comparison { less, greater, ..comparison }),
            _ => return None,
        };
        let stepped = strides[first] == 1;
        let [a, b] = [first, second]
            .map(|index| self.scalar(&inputs[index], ty, stepped || ty.bits() == 64));
        let spans = a.bases.len().max(b.bases.len());
        let span = if spans > 1 || stepped { self.plan.shapes.span() } else { LANES };
        let mut bits = None;
        for index in 0..LANES / span {
            let (a, b) = (a.base(index), b.base(index));
            let mut own = if stepped {
                self.compare_steps(comparison, a, b, ty)
            } else {
                let holds = self.integer(op, instr, &[a, b]);
                self.ins().bmask(I32, holds)
            };
            if let Some(lower) = bits {
                let kept = self.band_imm_u(lower, (1i64 << (index * span)) - 1);
                own = self.bor(kept, self.ishl_imm_u(own, (index * span) as i64));
            }
            bits = Some(own);
        }
        bits
    }

    /// The lanes of a span in which `base + lane` compares so with `limit`. Both are 64 bits.
    fn compare_steps(&mut self, order: Comparison, base: Value, limit: Value, ty: Ty) -> Value {
        if ty.bits() == 64 {
            self.guard(self.ushr_imm_u(self.bor(base, limit), 62));
        }
        let (distance, span) = (self.isub(limit, base), self.plan.shapes.span() as u64);
        let lanes_from = |extra: i64| {
            let count = if extra == 0 { distance } else { self.iadd_imm_s(distance, extra) };
            let [least, most, ones] = [0, span, u64::MAX].map(|value| self.constant(I64, value));
            self.ireduce(I32, self.ishl(ones, self.smin(self.smax(count, least), most)))
        };
        // The result starts as it is below the limit, and flips at each edge where it changes.
        let edges = [order.less != order.equal, order.equal != order.greater];
        let flips = (0..2).filter(|&edge| edges[edge]).map(|edge| lanes_from(edge as i64));
        let bits = flips.reduce(|a, b| self.bxor(a, b)).unwrap_or_else(|| self.constant(I32, 0));
        if order.less { self.bnot(bits) } else { bits }
    }

    pub fn vector_integer(&mut self, op: IntOp, instr: &Instr, inputs: &[Input]) -> Vector {
        let wide = works_wide(op, instr);
        if let (IntOp::Move, Input::Register(reg)) = (op, &inputs[0])
            && [instr.ty, instr.sources[0].ty] == [reg.class.ty(); 2]
        {
            // A copy does not look at the bits, so NaNs can stay as they are.
            return self.held(&inputs[0], vector_type(wide));
        }
        let operand = |(index, input): (usize, &Input)| match (op, index, input) {
            (IntOp::ShiftLeft | IntOp::ShiftRight, 1, _) => {
                let span = self.chunk * CHUNK / self.plan.shapes.span();
                Vector::from_elem(self.scalar(input, instr.sources[1].ty, false).base(span), 2)
            }
            _ => self.vector(input, instr.sources[index].ty, wide),
        };
        let operands: SmallVec<[Vector; 3]> = inputs.iter().enumerate().map(operand).collect();
        let part = |part: usize| {
            let values: SmallVec<[Value; 3]> =
                operands.iter().map(|operand| operand[part]).collect();
            self.integer(op, instr, &values)
        };
        (0..=usize::from(wide)).map(part).collect()
    }

    /// One operation, on scalars or on vectors of its working width.
    fn integer(&mut self, op: IntOp, instr: &Instr, values: &[Value]) -> Value {
        let (a, b, from) = (values[0], values[values.len().min(2) - 1], instr.sources[0].ty);
        let less = if from.is_signed() { IntCC::SignedLessThan } else { IntCC::UnsignedLessThan };
        match op {
            IntOp::Move => a,
            IntOp::Add => self.iadd(a, b),
            IntOp::Sub => self.isub(a, b),
            IntOp::Mul | IntOp::MulAdd => {
                let product = match self.plan.shapes.constant(instr.sources[1]) {
                    Some(factor @ ..=0x8000_0000) if factor.is_power_of_two() => {
                        self.ishl_imm_u(a, i64::from(factor.ilog2()))
                    }
                    _ => self.imul(a, b),
                };
                values.get(2).map_or(product, |&addend| self.iadd(product, addend))
            }
            IntOp::MulHigh => self.ushr_imm_u(self.imul(a, b), from.bits().into()),
            IntOp::Div | IntOp::Rem => {
                // Zero, and anything with its top bit set, is left to the interpreter.
                let (either, zero) = (self.bor(a, b), self.icmp_imm_u(IntCC::Equal, b, 0));
                let negative = self.ins().icmp_imm_s(IntCC::SignedLessThan, either, 0);
                self.guard(negative);
                self.guard(zero);
                if op == IntOp::Div { self.ins().udiv(a, b) } else { self.ins().urem(a, b) }
            }
            IntOp::Abs => self.ins().iabs(a),
            IntOp::And => self.band(a, b),
            IntOp::Or => self.bor(a, b),
            IntOp::Xor => self.bxor(a, b),
            IntOp::Pack => self.bor(a, self.ishl_imm_u(b, from.bits().into())),
            IntOp::Min => self.choose(self.icmp(less, a, b), a, b),
            IntOp::Max => self.choose(self.icmp(less, a, b), b, a),
            IntOp::Select => self.choose(values[2], a, b),
            IntOp::Compare(comparison) => match condition(comparison, from.is_signed()) {
                Ok(condition) => self.icmp(condition, a, b),
                Err(always) => self.icmp(if always { IntCC::Equal } else { IntCC::NotEqual }, a, a),
            },
            IntOp::ShiftLeft | IntOp::ShiftRight => self.shift(op, instr, a, b),
            _ => unreachable!("{op:?} is interpreted"),
        }
    }

    /// The host takes amounts modulo the width, where PTX clamps them.
    fn shift(&mut self, op: IntOp, instr: &Instr, value: Value, amount: Value) -> Value {
        let signed = instr.sources[0].ty.is_signed();
        let width = u64::from(self.type_of(value).lane_bits());
        let by = |emitter: &mut Self, value, amount| match op {
            IntOp::ShiftLeft => emitter.ishl(value, amount),
            _ if signed => emitter.ins().sshr(value, amount),
            _ => emitter.ins().ushr(value, amount),
        };
        if self.plan.shapes.constant(instr.sources[1]).is_some_and(|amount| amount < width) {
            return by(self, value, amount);
        }
        let amount = self.umin(amount, self.constant(self.type_of(amount), width));
        let half = self.ushr_imm_u(amount, 1);
        let (rest, value) = (self.isub(amount, half), by(self, value, half));
        by(self, value, rest)
    }
}
