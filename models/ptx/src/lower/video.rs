//! The video instructions, such as `vabsdiff4`, spelt out in ordinary arithmetic.
//!
//! Left out: `vmad`, and selectors on operands (`a.b3`), which CUDA's headers do not use.

use super::Result;
use super::builder::{Builder, Decoded};
use super::integer::{UNSUPPORTED, word};
use crate::ir::{Comparison, IntOp, Op, Source, Ty};

const fn long(value: i64) -> Source {
    Source::constant(value as u64, Ty::S64)
}

impl<'c, 'a: 'c> Builder<'c, 'a> {
    pub fn video(&mut self, decoded: &mut Decoded) -> Result {
        let Decoded { name, modifiers, operands } = decoded;
        let verb = name.trim_end_matches(['2', '4']);
        let parts: u32 = name[verb.len()..].parse().unwrap_or(1);
        if parts > 4 {
            return Err(UNSUPPORTED.into());
        }
        let result = if verb == "vset" { Ty::U32 } else { modifiers.integer_type()? };
        let types = [modifiers.integer_type()?, modifiers.integer_type()?, result];
        let (comparison, saturate) = (modifiers.parse(), modifiers.has("sat"));
        let wrap = modifiers.one_of(&["clamp", "wrap"]) == Some("wrap");
        let merge = modifiers.one_of(&["add", "min", "max"]).map(|merge| match merge {
            "add" => IntOp::Add,
            "min" => IntOp::Min,
            _ => IntOp::Max,
        });
        let (target, operands) = operands.split_first().ok_or(UNSUPPORTED)?;
        let sources =
            self.sources(operands, &types[..if parts > 1 || merge.is_some() { 3 } else { 2 }])?;
        let bits = 32 / parts;
        let mut total = sources.get(2).copied().unwrap_or(word(0));
        for part in 0..parts {
            let field = [word((part * bits).into()), word(bits.into())];
            let a = self.int(IntOp::Extract, Ty::S64, &[sources[0], field[0], field[1]])?;
            let b = self.int(IntOp::Extract, Ty::S64, &[sources[1], field[0], field[1]])?;
            let mut value = self.video_part(verb, [a, b], comparison, wrap)?;
            if saturate {
                value =
                    self.int(IntOp::Saturate, Ty::integer(bits, result.is_signed()), &[value])?;
            }
            total = match merge {
                Some(op) => self.int(op, result, &[total, value])?,
                None => self.int(IntOp::Insert, result, &[value, total, field[0], field[1]])?,
            };
        }
        self.assign(target, Op::Int(IntOp::Move), result, &[total])
    }

    fn video_part(
        &mut self,
        verb: &str,
        [a, b]: [Source; 2],
        comparison: Option<Comparison>,
        wrap: bool,
    ) -> Result<Source> {
        let mut exact = |op, sources: &[Source]| self.int(op, Ty::S64, sources);
        match (verb, comparison) {
            ("vadd", _) => exact(IntOp::Add, &[a, b]),
            ("vsub", _) => exact(IntOp::Sub, &[a, b]),
            ("vabsdiff", _) => exact(IntOp::AbsDiffAdd, &[a, b, long(0)]),
            ("vmin", _) => exact(IntOp::Min, &[a, b]),
            ("vmax", _) => exact(IntOp::Max, &[a, b]),
            ("vavrg", _) => {
                // Halves are rounded away from zero.
                let sum = exact(IntOp::Add, &[a, b])?;
                let half = exact(IntOp::Div, &[sum, long(2)])?;
                exact(IntOp::Sub, &[sum, half])
            }
            ("vshl" | "vshr", _) => {
                let (limit, bound) = if wrap { (IntOp::And, 31) } else { (IntOp::Min, 32) };
                let amount = exact(limit, &[b, long(bound)])?;
                let shift = if verb == "vshl" { IntOp::ShiftLeft } else { IntOp::ShiftRight };
                exact(shift, &[a, amount.read_as(Ty::U32)])
            }
            ("vset", Some(comparison)) => {
                let holds = self.int(IntOp::Compare(comparison), Ty::Pred, &[a, b])?;
                self.int(IntOp::Select, Ty::S64, &[long(1), long(0), holds])
            }
            _ => Err(UNSUPPORTED.into()),
        }
    }
}
