//! Floating-point arithmetic, and the comparisons and selections of every type.

use super::Result;
use super::builder::{Builder, Decoded};
use super::convert::bits_of;
use super::integer::{UNSUPPORTED, word};
use crate::float::Format;
use crate::ir::{Approximation, Comparison, FloatMode, FloatOp, IntOp, Op, Rounding, Source, Ty};
use crate::syntax::Operand;

impl<'c, 'a: 'c> Builder<'c, 'a> {
    pub fn float(&mut self, decoded: &mut Decoded) -> Result {
        let Decoded { name, modifiers, operands } = decoded;
        let (target, operands) = operands.split_first().ok_or(UNSUPPORTED)?;
        let (ty, mode) = (modifiers.ty()?, modifiers.float_mode());
        if !matches!(ty.packed_element().unwrap_or(ty), Ty::F16 | Ty::Bf16 | Ty::F32 | Ty::F64) {
            return Err("its type is not valid here".into());
        }
        if mode.rounding != Rounding::NearestEven && !matches!(ty, Ty::F32 | Ty::F64) {
            return Err("half-precision arithmetic only rounds to nearest".into());
        }
        let (op, count) = match *name {
            _ if modifiers.has("approx") => match name.parse().map_err(|_| UNSUPPORTED)? {
                Approximation::Div if ty != Ty::F32 => return Err(UNSUPPORTED.into()),
                function => (FloatOp::Approximate(function), 1 + usize::from(*name == "div")),
            },
            "add" => (FloatOp::Add, 2),
            "sub" => (FloatOp::Sub, 2),
            "mul" => (FloatOp::Mul, 2),
            "fma" | "mad" => (FloatOp::Fma, 3),
            // `.full` allows an error of two units in the last place; we make none.
            "div" => {
                modifiers.has("full");
                (FloatOp::Div, 2)
            }
            "rcp" => {
                let sources = [one(ty), self.sources(operands, &[ty])?[0]];
                return self.assign(target, Op::Float(FloatOp::Div, mode), ty, &sources);
            }
            "sqrt" => (FloatOp::Sqrt, 1),
            "neg" => (FloatOp::Neg, 1),
            "abs" => (FloatOp::Abs, 1),
            "min" => (FloatOp::Min, 2),
            "max" => (FloatOp::Max, 2),
            "copysign" => (FloatOp::CopySign, 2),
            "testp" if ty.packed_element().is_none() => {
                (FloatOp::Test(modifiers.require("a class")?), 1)
            }
            _ => return Err(UNSUPPORTED.into()),
        };
        let sources = self.sources(operands, &[ty; 3][..count])?;
        let result = if *name == "testp" { Ty::Pred } else { ty };
        self.assign(target, Op::Float(op, mode), result, &sources)
    }

    /// `setp` and `set`.
    pub fn compare(&mut self, decoded: &mut Decoded) -> Result {
        let modifiers = &mut decoded.modifiers;
        let comparison = modifiers.require("a comparison")?;
        let logic = modifiers.find(|word| match word {
            "and" => Some(IntOp::And),
            "or" => Some(IntOp::Or),
            "xor" => Some(IntOp::Xor),
            _ => None,
        });
        let result = if decoded.name == "set" { modifiers.ty()? } else { Ty::Pred };
        let ty = modifiers.ty()?;
        let op = comparing(comparison, ty, modifiers.has("ftz"));
        let (target, operands) = decoded.operands.split_first().ok_or(UNSUPPORTED)?;
        let sources =
            self.sources(operands, &[ty, ty, Ty::Pred][..2 + usize::from(logic.is_some())])?;
        let paired = matches!(target, Operand::Pair(..));
        if result == Ty::Pred && !paired && logic.is_none() && ty.packed_element().is_none() {
            return self.assign(target, op, Ty::Pred, &sources);
        }
        let mut outcomes = self.outcomes(op, [sources[0], sources[1]], paired)?;
        if let Some(logic) = logic {
            for outcome in &mut outcomes {
                *outcome = self.int(logic, Ty::Pred, &[*outcome, sources[2]])?;
            }
        }
        if result != Ty::Pred {
            return self.set(target, result, &outcomes);
        }
        for (reg, outcome) in self.destination_pair(target, Ty::Pred)?.into_iter().zip(outcomes) {
            self.emit(Op::Int(IntOp::Move), Ty::Pred, &[reg], &[outcome]);
        }
        Ok(())
    }

    /// One outcome for each half of a packed type; otherwise one and, if `paired`, its opposite.
    fn outcomes(&mut self, op: Op, [a, b]: [Source; 2], paired: bool) -> Result<Vec<Source>> {
        let element = a.ty.packed_element().unwrap_or(a.ty);
        let first = self.compute(op, Ty::Pred, &[a.read_as(element), b.read_as(element)])?;
        if element == a.ty {
            return Ok(if paired { vec![first, self.not(first)?] } else { vec![first] });
        }
        let mut upper = |value: Source| {
            let shift = [value.read_as(Ty::U32), word(element.bits().into())];
            self.int(IntOp::ShiftRight, Ty::U32, &shift).map(|half| half.read_as(element))
        };
        let halves = [upper(a)?, upper(b)?];
        Ok(vec![first, self.compute(op, Ty::Pred, &halves)?])
    }

    fn set(&mut self, target: &Operand, result: Ty, outcomes: &[Source]) -> Result {
        let ty = Ty::integer(result.bits() / outcomes.len() as u32, false);
        let truth = match result.packed_element().unwrap_or(result) {
            element if element.is_float() => one(element).read_as(ty),
            _ => Source::constant(u64::MAX, ty),
        };
        let select =
            |&outcome| self.int(IntOp::Select, ty, &[truth, Source::constant(0, ty), outcome]);
        let parts = outcomes.iter().map(select).collect::<Result<Vec<_>, _>>()?;
        self.assign_packed(target, bits_of(result), &parts)
    }

    /// `selp` and `slct`.
    pub fn select(&mut self, decoded: &mut Decoded) -> Result {
        let [target, a, b, c] = decoded.exactly()?;
        let ty = decoded.modifiers.ty()?;
        let condition = if decoded.name == "selp" {
            self.source(c, Ty::Pred)?
        } else {
            let tested = decoded.modifiers.ty()?;
            let op = comparing(Comparison::AT_LEAST, tested, decoded.modifiers.has("ftz"));
            let sources = [self.source(c, tested)?, Source::constant(0, tested)];
            self.compute(op, Ty::Pred, &sources)?
        };
        let bits = bits_of(ty);
        let sources =
            [self.source(a, ty)?.read_as(bits), self.source(b, ty)?.read_as(bits), condition];
        self.assign(target, Op::Int(IntOp::Select), bits, &sources)
    }
}

fn one(ty: Ty) -> Source {
    Source::constant(Format::of(ty).one(), ty)
}

fn comparing(comparison: Comparison, ty: Ty, flush: bool) -> Op {
    if ty.is_float() {
        Op::Float(FloatOp::Compare(comparison), FloatMode { flush, ..FloatMode::default() })
    } else {
        Op::Int(IntOp::Compare(comparison))
    }
}
