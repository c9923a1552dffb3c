//! Integer, logic and bit-field instructions.

use super::Result;
use super::builder::{Builder, Decoded};
use crate::float::literal_bits;
use crate::ir::{Class, Comparison, IntOp, Op, PermuteMode, Source, Ty};
use crate::syntax::Operand;

pub(super) const UNSUPPORTED: &str = "this instruction is not supported";

pub(super) const fn word(value: u64) -> Source {
    Source::constant(value, Ty::U32)
}

impl<'c, 'a: 'c> Builder<'c, 'a> {
    pub fn integer(&mut self, decoded: &mut Decoded) -> Result {
        use Ty::{S32, U32};
        let Decoded { name, modifiers, operands } = decoded;
        let (target, operands) = operands.split_first().ok_or(UNSUPPORTED)?;
        let logic = matches!(*name, "and" | "or" | "xor" | "not");
        let ty = if logic { modifiers.ty() } else { modifiers.integer_type() }
            .map_err(|_| UNSUPPORTED)?;
        let mut clamp = || modifiers.one_of(&["clamp", "wrap"]) == Some("clamp");
        let (op, result, types): (_, _, &[Ty]) = match *name {
            "add" | "sub" | "addc" | "subc" => return self.add(decoded, ty),
            "mul" | "mad" | "madc" | "mul24" | "mad24" => return self.multiply(decoded, ty),
            "dp4a" | "dp2a" => return self.dot(decoded, ty),
            "not" | "cnot" | "neg" | "lop3" => return self.with_constant(decoded, ty),
            "and" => (IntOp::And, ty, &[ty, ty]),
            "or" => (IntOp::Or, ty, &[ty, ty]),
            "xor" => (IntOp::Xor, ty, &[ty, ty]),
            "div" => (IntOp::Div, ty, &[ty, ty]),
            "rem" => (IntOp::Rem, ty, &[ty, ty]),
            "min" => (IntOp::Min, ty, &[ty, ty]),
            "max" => (IntOp::Max, ty, &[ty, ty]),
            "abs" if ty.is_signed() => (IntOp::Abs, ty, &[ty]),
            "sad" => (IntOp::AbsDiffAdd, ty, &[ty, ty, ty]),
            "shl" => (IntOp::ShiftLeft, ty, &[ty, U32]),
            "shr" => (IntOp::ShiftRight, ty, &[ty, U32]),
            "shf" => {
                let clamp = clamp();
                let left = modifiers.one_of(&["l", "r"]) == Some("l");
                (IntOp::Funnel { left, clamp }, U32, &[U32; 3])
            }
            "popc" => (IntOp::CountOnes, U32, &[ty]),
            "clz" => (IntOp::LeadingZeros, U32, &[ty]),
            "brev" => (IntOp::Reverse, ty, &[ty]),
            "bfind" => (IntOp::FindHighest { shift_amount: modifiers.has("shiftamt") }, U32, &[ty]),
            "fns" => (IntOp::FindNth, U32, &[U32, U32, S32]),
            "bfe" => (IntOp::Extract, ty, &[ty, U32, U32]),
            "bfi" => (IntOp::Insert, ty, &[ty, ty, U32, U32]),
            "szext" => (IntOp::Extend { clamp: clamp() }, ty, &[ty, U32]),
            "bmsk" => (IntOp::BitMask { clamp: clamp() }, U32, &[U32, U32]),
            "prmt" => {
                (IntOp::Permute(modifiers.parse().unwrap_or(PermuteMode::Generic)), U32, &[U32; 3])
            }
            _ => return Err(UNSUPPORTED.into()),
        };
        let sources = self.sources(operands, types)?;
        self.assign(target, Op::Int(op), result, &sources)
    }

    /// Instructions that are another one with a constant operand.
    fn with_constant(&mut self, decoded: &mut Decoded, ty: Ty) -> Result {
        let constant = |value| Source::constant(value, ty);
        if decoded.name == "lop3" {
            let [target, inputs @ .., Operand::Literal(table)] = decoded.exactly::<5>()? else {
                return Err("its truth table must be a constant".into());
            };
            let (op, sources) =
                (IntOp::Lookup(literal_bits(*table, ty) as u8), self.sources(inputs, &[ty; 3])?);
            return self.assign(target, Op::Int(op), ty, &sources);
        }
        let [target, a] = decoded.exactly()?;
        let a = self.source(a, ty)?;
        match decoded.name {
            "not" => self.assign(target, Op::Int(IntOp::Xor), ty, &[a, constant(u64::MAX)]),
            "neg" => self.assign(target, Op::Int(IntOp::Sub), ty, &[constant(0), a]),
            _ => {
                let zero =
                    self.int(IntOp::Compare(Comparison::EQUAL), Ty::Pred, &[a, constant(0)])?;
                self.assign(target, Op::Int(IntOp::Select), ty, &[constant(1), constant(0), zero])
            }
        }
    }

    fn add(&mut self, decoded: &mut Decoded, ty: Ty) -> Result {
        let [target, a, b] = decoded.exactly()?;
        let (a, b) = (self.source(a, ty)?, self.source(b, ty)?);
        let subtract = decoded.name.starts_with("sub");
        self.sum(decoded, target, [a, b], subtract)
    }

    /// `a + b` or `a - b`, with whatever saturation or carries the instruction asks for.
    fn sum(
        &mut self,
        decoded: &mut Decoded,
        target: &Operand,
        [a, b]: [Source; 2],
        subtract: bool,
    ) -> Result {
        let (ty, op) = (a.ty, if subtract { IntOp::Sub } else { IntOp::Add });
        let (carry_in, carry_out) = (decoded.name.ends_with('c'), decoded.modifiers.has("cc"));
        if ty == Ty::S32 && decoded.modifiers.has("sat") {
            let exact = self.int(op, Ty::S64, &[a, b])?;
            return self.assign(target, Op::Int(IntOp::Saturate), ty, &[exact]);
        }
        if !carry_in && !carry_out {
            return self.assign(target, Op::Int(op), ty, &[a, b]);
        }
        // As in the hardware, subtraction adds the complement, and no carry means a borrow.
        let ty = Ty::integer(ty.bits(), false);
        let a = a.read_as(ty);
        let b = if subtract { self.not(b.read_as(ty))? } else { b.read_as(ty) };
        let flag = self.carry.map_or_else(|| self.context.new_register(Class::Narrow), Ok)?;
        self.carry = Some(flag);
        let carry = if carry_in { Source::register(flag, Ty::U32) } else { word(subtract.into()) };
        let partial = self.int(IntOp::Add, ty, &[a, carry])?;
        let total = self.int(IntOp::Add, ty, &[partial, b])?;
        if carry_out {
            self.emit(Op::Int(IntOp::Carry), Ty::U32, &[flag], &[a, b, carry]);
        }
        self.assign(target, Op::Int(IntOp::Move), ty, &[total])
    }

    fn multiply(&mut self, decoded: &mut Decoded, ty: Ty) -> Result {
        let part = decoded.modifiers.one_of(&["lo", "hi", "wide"]);
        let part = part.ok_or("it needs `.lo`, `.hi` or `.wide`")?;
        let result = if part == "wide" { Ty::integer(2 * ty.bits(), ty.is_signed()) } else { ty };
        let (target, operands) = decoded.operands.split_first().ok_or(UNSUPPORTED)?;
        let adds = decoded.name.starts_with("mad");
        let mut sources = self.sources(operands, &[ty, ty, result][..2 + usize::from(adds)])?;
        let mut op = if part == "hi" { IntOp::MulHigh } else { IntOp::Mul };
        if decoded.name.ends_with("24") {
            for factor in &mut sources[..2] {
                *factor = self.int(IntOp::Extract, ty, &[*factor, word(0), word(24)])?;
            }
            if op == IntOp::MulHigh {
                sources[0] = self.int(IntOp::Mul, Ty::S64, &sources[..2])?;
                (op, sources[1]) = (IntOp::ShiftRight, word(16));
            }
        }
        if !adds {
            return self.assign(target, Op::Int(op), result, &sources);
        }
        if op == IntOp::Mul && decoded.name != "madc" && decoded.modifiers.is_empty() {
            return self.assign(target, Op::Int(IntOp::MulAdd), result, &sources);
        }
        let product = self.int(op, result, &sources[..2])?;
        self.sum(decoded, target, [product, sources[2]], false)
    }

    fn dot(&mut self, decoded: &mut Decoded, ty: Ty) -> Result {
        let [target, operands @ ..] = decoded.exactly::<4>()?;
        let mut sources = self.sources(operands, &[Ty::U32; 3])?;
        let a = Ty::integer(if decoded.name == "dp4a" { 8 } else { 16 }, ty.is_signed());
        let b = Ty::integer(8, decoded.modifiers.integer_type()?.is_signed());
        if decoded.modifiers.one_of(&["lo", "hi"]) == Some("hi") {
            sources[1] = self.int(IntOp::ShiftRight, Ty::U32, &[sources[1], word(16)])?;
        }
        self.assign(target, Op::Int(IntOp::Dot { a, b }), Ty::U32, &sources)
    }
}
