//! Turns operands as written into sources, destinations and places in memory.

use smallvec::SmallVec;

use super::Result;
use super::builder::Builder;
use super::names::{DATA, Variable};
use crate::float::literal_bits;
use crate::ir::{Class, IntOp, Op, Place, Reg, Slot, Source, Space, Special, Ty, Value};
use crate::link::Symbol;
use crate::syntax::Operand;

pub(super) type Sources = SmallVec<[Source; 8]>;
pub(super) type Registers = SmallVec<[Reg; 8]>;

pub(super) fn read(registers: &[Reg], ty: Ty) -> Sources {
    registers.iter().map(|&reg| Source::register(reg, ty)).collect()
}

fn check_class(name: &str, reg: Reg, ty: Ty) -> Result<Reg> {
    let fits = match (reg.class, Class::of(ty)) {
        (Class::Wide, Class::Narrow) => true,
        (class, needed) => class == needed,
    };
    if fits { Ok(reg) } else { Err(format!("`{name}` has the wrong type")) }
}

impl<'c, 'a: 'c> Builder<'c, 'a> {
    pub fn source(&mut self, operand: &Operand, ty: Ty) -> Result<Source> {
        match *operand {
            Operand::Literal(literal) => Ok(Source::constant(literal_bits(literal, ty), ty)),
            Operand::Name(name, offset) => {
                let value = match self.register(name)? {
                    Some(reg) => Source::register(check_class(name, reg, ty)?, ty),
                    None if ty == Ty::Pred => return Err(format!("`{name}` is not a predicate")),
                    None => self.named_value(name)?.read_as(ty),
                };
                self.plus(value, offset as u64)
            }
            Operand::Element(name, index) => {
                let variable = self.element(name, index)?;
                Ok(self.address_of(variable)?.read_as(ty))
            }
            Operand::Not(name) if ty == Ty::Pred => {
                let value = self.source(&Operand::Name(name, 0), ty)?;
                self.not(value)
            }
            _ => Err("expected a register or a number".into()),
        }
    }

    pub fn sources(&mut self, operands: &[Operand], types: &[Ty]) -> Result<Sources> {
        if operands.len() != types.len() {
            return Err(format!("it takes {} sources, not {}", types.len(), operands.len()));
        }
        operands.iter().zip(types).map(|(operand, &ty)| self.source(operand, ty)).collect()
    }

    fn named_value(&mut self, name: &str) -> Result<Source> {
        if let Some(special) = self.special(name)? {
            return Ok(special);
        }
        if let Some(Symbol::Function(id)) = self.symbol(name) {
            return Ok(Source::constant(self.context.linked.function_address(id), Ty::U64));
        }
        let variable = self.variable(name)?;
        self.address_of(variable)
    }

    fn element(&mut self, name: &str, index: i64) -> Result<Variable> {
        let variable = self.variable(name)?;
        let distance = (index as u64).wrapping_mul(variable.element_bytes.into());
        Ok(Variable { offset: variable.offset.wrapping_add(distance), ..variable })
    }

    /// Its address in its own space.
    fn address_of(&mut self, variable: Variable) -> Result<Source> {
        self.plus(base_source(variable.base), variable.offset)
    }

    pub fn plus(&mut self, value: Source, addend: u64) -> Result<Source> {
        match value.value {
            _ if addend == 0 => Ok(value),
            Value::Constant(constant) => {
                Ok(Source::constant(constant.wrapping_add(addend), value.ty))
            }
            _ if value.ty.is_float() || value.ty == Ty::Pred => {
                Err("only integers take offsets".into())
            }
            _ => self.int(IntOp::Add, value.ty, &[value, Source::constant(addend, value.ty)]),
        }
    }

    /// A predicate, and whether it is written with `!`.
    pub fn condition(&mut self, operand: &Operand) -> Result<(Source, bool)> {
        match *operand {
            Operand::Not(name) => Ok((self.source(&Operand::Name(name, 0), Ty::Pred)?, true)),
            _ => Ok((self.source(operand, Ty::Pred)?, false)),
        }
    }

    pub fn destination(&mut self, operand: &Operand, ty: Ty) -> Result<Reg> {
        match *operand {
            Operand::Name("_", 0) => self.context.new_register(Class::of(ty)),
            Operand::Name(name, 0) => {
                let reg =
                    self.register(name)?.ok_or_else(|| format!("`{name}` is not a register"))?;
                check_class(name, reg, ty)
            }
            _ => Err("the destination must be a register".into()),
        }
    }

    /// `d` or `d|p`.
    pub fn destination_pair(&mut self, operand: &Operand, ty: Ty) -> Result<Registers> {
        match *operand {
            Operand::Pair(first, second) => [(first, ty), (second, Ty::Pred)]
                .into_iter()
                .map(|(name, ty)| self.destination(&Operand::Name(name, 0), ty))
                .collect(),
            _ => self.destinations(operand, ty, 1),
        }
    }

    /// The elements of a vector register.
    fn vector(&mut self, name: &str, ty: Ty, count: usize) -> Result<Registers> {
        let element = |index| {
            let reg = self.register_element(name, Some(index as u64))?;
            let reg = reg.ok_or_else(|| format!("`{name}` is not a vector of {count}"))?;
            check_class(name, reg, ty)
        };
        (0..count).map(element).collect()
    }

    pub fn destinations(&mut self, operand: &Operand, ty: Ty, count: usize) -> Result<Registers> {
        match operand {
            Operand::List(items) if items.len() == count => {
                items.iter().map(|item| self.destination(item, ty)).collect()
            }
            Operand::Name(name, 0) if count > 1 => self.vector(name, ty, count),
            _ if count == 1 => Ok([self.destination(operand, ty)?].into_iter().collect()),
            _ => Err(format!("expected {count} registers in braces")),
        }
    }

    pub fn elements(&mut self, operand: &Operand, ty: Ty, count: usize) -> Result<Sources> {
        match operand {
            Operand::List(items) if items.len() == count => {
                items.iter().map(|item| self.source(item, ty)).collect()
            }
            Operand::Name(name, 0) if count > 1 => Ok(read(&self.vector(name, ty, count)?, ty)),
            _ if count == 1 => Ok([self.source(operand, ty)?].into_iter().collect()),
            _ => Err(format!("expected {count} values in braces")),
        }
    }

    /// The address source and the place of `[...]` in `space`.
    pub fn address(&mut self, operand: &Operand, space: Space) -> Result<(Source, Place)> {
        // Without a name to go by, `.param` in a function means its own parameters.
        let space = if space == Space::Param && !self.is_kernel { Space::Local } else { space };
        let variable = match operand {
            Operand::Element(name, index) => self.element(name, *index)?,
            Operand::Address(inner) => match inner[..] {
                [Operand::Literal(literal)] => {
                    return self.locate(base_source(None), literal_bits(literal, Ty::U64), space);
                }
                [Operand::Name(name, offset)] => match self.register(name)? {
                    Some(reg) => {
                        let base = Source::register(check_class(name, reg, Ty::U32)?, Ty::U64);
                        return self.locate(base, offset as u64, space);
                    }
                    None => {
                        let variable = self.variable(name)?;
                        Variable { offset: variable.offset.wrapping_add_signed(offset), ..variable }
                    }
                },
                _ => return Err("this form of address is not supported".into()),
            },
            _ => return Err("expected an address in brackets".into()),
        };
        self.locate(base_source(variable.base), variable.offset, variable.space)
    }

    fn locate(
        &mut self,
        mut base: Source,
        mut offset: u64,
        space: Space,
    ) -> Result<(Source, Place)> {
        if space == Space::Const {
            let data = base_source(Some(DATA));
            let absolute = base.value == Value::Constant(0);
            base = if absolute { data } else { self.int(IntOp::Add, Ty::U64, &[data, base])? };
        }
        if i32::try_from(offset as i64).is_err() {
            base = self.plus(base, std::mem::take(&mut offset))?;
        }
        let is_on_chip = space.window() != 0;
        let base = base.read_as(if is_on_chip { Ty::U32 } else { Ty::U64 });
        Ok((base, self.place(space, offset as i32)))
    }

    pub fn place(&mut self, space: Space, offset: i32) -> Place {
        self.context.sites += 1;
        Place { space, offset, coherent: false, is_read_only: false, site: self.context.sites - 1 }
    }

    pub fn load_slot(&mut self, reg: Reg, slot: Slot) {
        let place = self.place(Space::Local, slot.offset as i32);
        let frame = base_source(self.frame_base()).read_as(Ty::U32);
        self.emit(Op::Load(place), Ty::integer(slot.bytes * 8, false), &[reg], &[frame]);
    }

    pub fn store_slot(&mut self, value: Source, slot: Slot) {
        let place = self.place(Space::Local, slot.offset as i32);
        let frame = base_source(self.frame_base()).read_as(Ty::U32);
        let ty = Ty::integer(slot.bytes * 8, false);
        self.emit(Op::Store(place), ty, &[], &[frame, value.read_as(ty)]);
    }
}

fn base_source(base: Option<Special>) -> Source {
    base.map_or(Source::constant(0, Ty::U64), |special| Source::special(special, Ty::U64))
}
