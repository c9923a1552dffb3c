//! Branches, calls, returns and block-wide barriers.

use super::Result;
use super::builder::{Builder, Decoded};
use super::integer::word;
use super::operands::Sources;
use crate::ir::{
    BarrierOp, Builtin, CallSite, Class, Collective, Op, Reg, Slot, Source, Space, Ty,
};
use crate::link::{ItemId, Symbol};
use crate::syntax::Operand;

impl<'c, 'a: 'c> Builder<'c, 'a> {
    fn target(&self, decoded: &mut Decoded) -> Result<u32> {
        decoded.modifiers.has("uni");
        let [Operand::Name(label, 0)] = decoded.exactly()? else {
            return Err("it needs a label".into());
        };
        self.label(label)
    }

    /// A guarded `bra`.
    pub fn branch(&mut self, decoded: &mut Decoded, condition: Source, negated: bool) -> Result {
        let target = Some(self.target(decoded)?);
        let successors = if negated { [None, target] } else { [target, None] };
        self.transfer_to(Op::Branch, &[], &[condition], &successors);
        Ok(())
    }

    pub fn transfer(&mut self, decoded: &mut Decoded) -> Result {
        decoded.modifiers.ignore(|word| matches!(word, "uni" | "idx"));
        match decoded.name {
            "bra" => {
                let target = self.target(decoded)?;
                self.transfer_to(Op::Jump, &[], &[], &[Some(target)]);
            }
            "brx" => {
                let [index, Operand::Name(table, 0)] = decoded.exactly()? else {
                    return Err("it needs the name of a list of targets".into());
                };
                let labels = self.scopes.iter().rev().find_map(|scope| scope.tables.get(table));
                let labels =
                    labels.ok_or_else(|| format!("there is no `.branchtargets` `{table}`"))?;
                let targets = labels.iter().map(|label| self.label(label).map(Some));
                let targets = targets.collect::<Result<Vec<_>, _>>()?;
                let index = self.source(index, Ty::U32)?;
                self.transfer_to(Op::Table, &[], &[index], &targets);
            }
            "call" => self.call(decoded.operands)?,
            "ret" => self.finish_thread_or_call()?,
            "exit" => self.transfer_to(Op::Exit, &[], &[], &[]),
            _ => {
                self.emit(Op::Trap, Ty::U32, &[], &[]);
                self.transfer_to(Op::Exit, &[], &[], &[]);
            }
        }
        Ok(())
    }

    pub fn finish_thread_or_call(&mut self) -> Result {
        for (value, slot) in self.register_results.clone() {
            self.store_slot(value, slot);
        }
        self.transfer_to(if self.is_kernel { Op::Exit } else { Op::Return }, &[], &[], &[]);
        Ok(())
    }

    fn call(&mut self, operands: &[Operand]) -> Result {
        let (results, rest) = match operands {
            [Operand::List(results), rest @ ..] => (&results[..], rest),
            _ => (&[][..], operands),
        };
        let (name, arguments) = match rest {
            [Operand::Name(name, 0), Operand::List(arguments), ..] => (*name, &arguments[..]),
            [Operand::Name(name, 0), ..] => (*name, &[][..]),
            _ => return Err("it needs a function".into()),
        };
        let callee = match self.symbol(name) {
            Some(Symbol::Function(id)) if self.register(name)?.is_none() => Some(id),
            _ => None,
        };

        let (frame, linked, mut slots) = (self.frame, self.context.linked, Vec::new());
        for (index, argument) in arguments.iter().enumerate() {
            let declared = callee.and_then(|id| linked.function(id).parameters.get(index));
            slots.push(self.argument(argument, declared.map_or(Ty::U64, |it| it.ty))?);
        }
        let results = results.iter().map(|it| self.result(it)).collect::<Result<Vec<_>>>()?;
        let result_slots = results.iter().map(|(slot, _)| *slot).collect();
        let site = CallSite { arguments: slots, results: result_slots };
        self.enter(name, callee, site)?;
        for (slot, reg) in results {
            if let Some(reg) = reg {
                self.load_slot(reg, slot);
            }
        }
        self.frame = frame;
        Ok(())
    }

    fn enter(&mut self, name: &str, callee: Option<ItemId>, site: CallSite) -> Result {
        match callee.map(|id| (id, self.context.linked.function(id))) {
            None => self.calls_indirectly = true,
            Some((_, function)) if function.is_kernel => {
                return Err("a kernel cannot be called".into());
            }
            Some((_, function)) if function.parameters.len() != site.arguments.len() => {
                return Err(format!("`{name}` takes {} arguments", function.parameters.len()));
            }
            Some((id, function)) if function.body.is_some() => self.callees.push(id),
            Some(_) => return self.builtin(name, &site),
        }
        let address = self.source(&Operand::Name(name, 0), Ty::U64)?;
        self.context.calls.push(site);
        self.transfer_to(Op::Call(self.context.calls.len() as u32 - 1), &[], &[address], &[None]);
        Ok(())
    }

    fn builtin(&mut self, name: &str, site: &CallSite) -> Result {
        let Ok(builtin) = name.parse::<Builtin>() else {
            if ["cudaLaunchDevice", "CDP", "ParameterBuffer"].iter().any(|it| name.contains(it)) {
                return Err(format!("dynamic parallelism (`{name}`) is not supported"));
            }
            return Err(format!("`{name}` is not defined in any module"));
        };
        let mut sources = Sources::new();
        for &slot in &site.arguments {
            let reg = self.context.new_register(Class::Wide)?;
            self.load_slot(reg, slot);
            sources.push(Source::register(reg, Ty::U64));
        }
        sources.resize(4, word(0));
        let result = self.compute(Op::Builtin(builtin), Ty::U64, &sources)?;
        for &slot in &site.results {
            self.store_slot(result, slot);
        }
        Ok(())
    }

    /// `alloca`, `stacksave` and `stackrestore`.
    pub fn resize_stack(&mut self, decoded: &mut Decoded) -> Result {
        let ty = decoded.modifiers.integer_type()?;
        let (builtin, target, operands) = match (decoded.name, decoded.operands) {
            ("stackrestore", operands @ [_]) => {
                (Builtin::ShrinkStack, &Operand::Name("_", 0), operands)
            }
            ("alloca" | "stacksave", [target, operands @ ..]) => {
                (Builtin::GrowStack, target, operands)
            }
            _ => return Err("it lacks operands".into()),
        };
        // Only a kernel with some local memory is given stacks.
        self.frame_bytes = self.frame_bytes.max(1);
        let mut sources = self.sources(operands, &[ty; 2][..operands.len().min(2)])?;
        sources.resize(4, word(0));
        self.assign(target, Op::Builtin(builtin), ty, &sources)
    }

    /// The slot of a `.param` variable, or the register that was written in its place.
    fn passed(&mut self, name: &str) -> Result<(Slot, Option<Reg>)> {
        if let Some(reg) = self.register(name)? {
            return Ok((self.frame_slot(reg.class.ty())?, Some(reg)));
        }
        let variable = self.variable(name)?;
        if variable.space != Space::Local {
            return Err(format!("`{name}` cannot be passed to a function"));
        }
        Ok((Slot { offset: variable.offset as u32, bytes: variable.bytes as u32 }, None))
    }

    fn result(&mut self, operand: &Operand) -> Result<(Slot, Option<Reg>)> {
        let Operand::Name(name, 0) = operand else { return Err("a result must be a name".into()) };
        self.passed(name)
    }

    fn argument(&mut self, operand: &Operand, ty: Ty) -> Result<Slot> {
        let (slot, value) = match operand {
            Operand::Name(name, 0) => {
                let (slot, reg) = self.passed(name)?;
                (slot, reg.map(|reg| Source::register(reg, reg.class.ty())))
            }
            _ => (self.frame_slot(ty)?, Some(self.source(operand, ty)?)),
        };
        if let Some(value) = value {
            self.store_slot(value, slot);
        }
        Ok(slot)
    }

    /// `griddepcontrol`. A stream's grids never overlap here, so there is nothing to wait for.
    pub fn order_grids(&mut self, decoded: &mut Decoded) -> Result {
        decoded.modifiers.one_of(&["wait", "launch_dependents"]).ok_or("it lacks an action")?;
        decoded.exactly::<0>().map(drop)
    }

    pub fn barrier(&mut self, decoded: &mut Decoded) -> Result {
        let Decoded { modifiers, operands, .. } = decoded;
        modifiers.ignore(|word| matches!(word, "cta" | "aligned" | "red" | "u32" | "pred"));
        let op = modifiers.require("an operation")?;
        if modifiers.has("warp") {
            let members = self.sources(operands, &[Ty::U32])?;
            self.emit(Op::Collective(Collective::Sync), Ty::U32, &[], &members);
            return Ok(());
        }
        let (destination, numbers, vote) = match (op, *operands) {
            (BarrierOp::Sync | BarrierOp::Arrive, numbers) => {
                (None, numbers, Source::constant(0, Ty::Pred))
            }
            (_, [target, numbers @ .., vote]) => {
                let ty = if op == BarrierOp::Popc { Ty::U32 } else { Ty::Pred };
                (Some(self.destination(target, ty)?), numbers, self.source(vote, Ty::Pred)?)
            }
            _ => return Err("it lacks operands".into()),
        };
        let mut sources = self.sources(numbers, &[Ty::U32; 2][..numbers.len().clamp(1, 2)])?;
        sources.resize(2, word(0));
        sources.push(vote);
        self.transfer_to(Op::Barrier(op), destination.as_slice(), &sources, &[None]);
        Ok(())
    }
}
