//! What names mean inside a function: registers, variables, labels and special registers.

use rustc_hash::FxHashMap;

use super::builder::Builder;
use super::integer::word;
use super::{Layout, Result};
use crate::ir::{Class, IntOp, LaunchValue, Op, Reg, Slot, Source, Space, Special, Ty};
use crate::link::{ItemId, Symbol};
use crate::syntax::{Declaration, FunctionSyntax, Linkage, Storage};

/// The names declared between one pair of braces.
#[derive(Default)]
pub(super) struct Scope<'c> {
    pub labels: FxHashMap<&'c str, u32>,
    pub tables: FxHashMap<&'c str, &'c [&'c str]>,
    pub registers: FxHashMap<&'c str, &'c Declaration>,
    pub variables: FxHashMap<&'c str, Variable>,
    /// Registers get storage when first used, by declared name, number and vector element.
    pub allocated: FxHashMap<(&'c str, u64, u64), Reg>,
    /// The frame to go back to when the scope closes.
    pub frame: Layout,
}

/// Something in memory.
#[derive(Clone, Copy)]
pub(super) struct Variable {
    pub space: Space,
    /// What `offset` counts from, if not from the start of the space.
    pub base: Option<Special>,
    pub offset: u64,
    pub bytes: u64,
    pub element_bytes: u32,
}

/// Cooperative groups keeps the state of tiles larger than a warp there.
const RESERVED_SHARED_BYTES: u64 = 288;
const CLOCKS: [&str; 6] =
    ["%clock", "%clock64", "%clock_hi", "%globaltimer", "%globaltimer_lo", "%globaltimer_hi"];
pub(super) const DATA: Special = Special::Launch(LaunchValue::DataAddress);

impl<'c, 'a: 'c> Builder<'c, 'a> {
    /// Declares the results and parameters, and returns their slots.
    pub fn signature(&mut self, syntax: &'c FunctionSyntax) -> Result<(Vec<Slot>, Vec<Slot>)> {
        let (mut results, mut parameters) = (Vec::new(), Vec::new());
        let mut arguments = Layout::default();
        for (index, variable) in syntax.results.iter().chain(&syntax.parameters).enumerate() {
            let is_result = index < syntax.results.len();
            let slot = if self.is_kernel {
                let slot = arguments.declare(variable)?;
                self.bind(variable, Space::Param, None, slot);
                slot
            } else if variable.storage == Storage::Reg {
                self.register_parameter(variable, is_result)?
            } else {
                self.declare_in_frame(variable)?
            };
            if is_result { results.push(slot) } else { parameters.push(slot) }
        }
        Ok((results, parameters))
    }

    /// Values passed in registers travel through the frame like all others.
    fn register_parameter(&mut self, variable: &'c Declaration, is_result: bool) -> Result<Slot> {
        self.declare(variable)?;
        let reg = self.register(&variable.name)?.ok_or("vector parameters must be `.param`")?;
        let value = Source::register(reg, reg.class.ty());
        let slot = self.frame_slot(value.ty)?;
        if is_result {
            self.register_results.push((value, slot));
        } else {
            self.load_slot(reg, slot);
        }
        Ok(slot)
    }

    pub fn declare(&mut self, variable: &'c Declaration) -> Result {
        match variable.storage {
            Storage::Reg => drop(self.scope().registers.insert(&variable.name, variable)),
            Storage::Param | Storage::Local => drop(self.declare_in_frame(variable)?),
            Storage::Shared if variable.linkage == Linkage::Extern => {
                let dynamic = self.dynamic_shared(variable);
                self.scope().variables.insert(&variable.name, dynamic);
            }
            Storage::Shared => {
                let slot = self.context.shared.declare(variable)?;
                self.bind(variable, Space::Shared, None, slot);
            }
            Storage::Global | Storage::Const => {
                return Err(format!("`{}` must be declared outside any function", variable.name));
            }
        }
        Ok(())
    }

    fn scope(&mut self) -> &mut Scope<'c> {
        self.scopes.last_mut().expect("the parameters' scope never closes")
    }

    fn bind(&mut self, variable: &'c Declaration, space: Space, base: Option<Special>, slot: Slot) {
        let placed = placed(variable, space, base, slot.offset.into());
        self.scope().variables.insert(&variable.name, placed);
    }

    /// A kernel's frame starts at local address 0.
    pub fn frame_base(&self) -> Option<Special> {
        (!self.is_kernel).then_some(Special::Frame)
    }

    fn declare_in_frame(&mut self, variable: &'c Declaration) -> Result<Slot> {
        let slot = self.frame.declare(variable)?;
        self.frame_bytes = self.frame_bytes.max(self.frame.bytes);
        self.bind(variable, Space::Local, self.frame_base(), slot);
        Ok(slot)
    }

    pub fn frame_slot(&mut self, ty: Ty) -> Result<Slot> {
        let slot = self.frame.place(ty.bytes().into(), ty.bytes().into())?;
        self.frame_bytes = self.frame_bytes.max(self.frame.bytes);
        Ok(slot)
    }

    pub fn label(&self, name: &str) -> Result<u32> {
        let block = self.scopes.iter().rev().find_map(|scope| scope.labels.get(name));
        block.copied().ok_or_else(|| format!("there is no label `{name}`"))
    }

    /// The register that `name` stands for, such as `%r7`, or `%v.x` of a vector.
    pub fn register(&mut self, name: &str) -> Result<Option<Reg>> {
        let (whole, element) = match name.split_once('.') {
            Some((whole, axis)) => {
                (whole, ["xyzw", "rgba"].iter().find_map(|axes| axes.find(axis)))
            }
            None => (name, None),
        };
        self.register_element(whole, element.map(|element| element as u64))
    }

    pub fn register_element(&mut self, name: &str, element: Option<u64>) -> Result<Option<Reg>> {
        let family = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = name[family.len()..].parse::<u64>().ok();
        for scope in self.scopes.iter_mut().rev() {
            let single = scope.registers.get(name).filter(|declared| declared.count.is_none());
            let member = || {
                let (declared, number) = scope.registers.get(family).zip(number)?;
                (Some(number) < declared.count).then_some((declared, number))
            };
            let Some((&declared, number)) = single.map(|declared| (declared, 0)).or_else(member)
            else {
                continue;
            };
            if element.map_or(declared.vector > 1, |element| element >= declared.vector) {
                return Ok(None);
            }
            let key = (&declared.name[..], number, element.unwrap_or(0));
            if let Some(&reg) = scope.allocated.get(&key) {
                return Ok(Some(reg));
            }
            let reg = self.context.new_register(Class::of(declared.ty))?;
            scope.allocated.insert(key, reg);
            return Ok(Some(reg));
        }
        Ok(None)
    }

    pub fn symbol(&self, name: &str) -> Option<Symbol> {
        self.context.linked.resolve(self.id.module, name)
    }

    pub fn variable(&mut self, name: &str) -> Result<Variable> {
        if let Some(&variable) = self.scopes.iter().rev().find_map(|it| it.variables.get(name)) {
            return Ok(variable);
        }
        match self.symbol(name) {
            Some(Symbol::Variable(id)) => self.module_variable(id),
            _ => Err(format!("`{name}` is not declared, or cannot be used here")),
        }
    }

    fn module_variable(&mut self, id: ItemId) -> Result<Variable> {
        let linked = self.context.linked;
        let variable = linked.variable(id);
        Ok(match (variable.storage, linked.offset(id)) {
            (Storage::Global, Some(offset)) => placed(variable, Space::Global, Some(DATA), offset),
            (Storage::Const, Some(offset)) => placed(variable, Space::Const, None, offset),
            (Storage::Shared, _) if variable.linkage == Linkage::Extern => {
                self.dynamic_shared(variable)
            }
            (Storage::Shared, _) => {
                let offset = match self.context.shared_offsets.get(&id) {
                    Some(&offset) => offset,
                    None => self.context.shared.declare(variable)?.offset,
                };
                self.context.shared_offsets.insert(id, offset);
                placed(variable, Space::Shared, None, offset.into())
            }
            _ => return Err(format!("`{}` is not defined in any module", variable.name)),
        })
    }

    fn dynamic_shared(&mut self, variable: &Declaration) -> Variable {
        let align = &mut self.context.dynamic_shared_align;
        *align = variable.align.clamp(16, 1024).max(*align);
        placed(variable, Space::Shared, Some(Special::Launch(LaunchValue::StaticSharedBytes)), 0)
    }

    /// The value of a special register, if `name` is one.
    pub fn special(&mut self, name: &str) -> Result<Option<Source>> {
        use LaunchValue::*;
        let supplied = |special| Source::special(special, Ty::U32);
        let launch = |value| supplied(Special::Launch(value));
        let (name, axis) =
            name.split_once('.').map_or((name, None), |(name, axis)| (name, "xyz".find(axis)));
        Ok(Some(match (name, axis) {
            ("%tid", Some(axis)) => supplied(Special::Thread(axis as u8)),
            ("%ctaid", Some(axis)) => supplied(Special::Block(axis as u8)),
            ("%ntid", Some(axis)) => launch([BlockX, BlockY, BlockZ][axis]),
            ("%nctaid", Some(axis)) => launch([GridX, GridY, GridZ][axis]),
            ("%laneid", _) => supplied(Special::Lane),
            ("%warpid", _) => supplied(Special::Warp),
            ("%nwarpid", _) => launch(WarpsPerSm),
            ("%smid", _) => supplied(Special::Sm),
            ("%nsmid", _) => launch(SmCount),
            ("%gridid", _) => word(1),
            ("%total_smem_size", _) => launch(SharedBytes),
            ("%dynamic_smem_size", _) => {
                self.int(IntOp::Sub, Ty::U32, &[launch(SharedBytes), launch(StaticSharedBytes)])?
            }
            // Cooperative groups finds the grid's barrier in these two.
            ("%envreg1", _) => self.high_word(launch(GridSyncAddress))?,
            ("%envreg2", _) => launch(GridSyncAddress),
            _ if name.starts_with("%envreg") => word(0),
            _ if matches!(
                name.strip_prefix("%reserved_smem_offset_"),
                Some("0" | "1" | "begin")
            ) =>
            {
                let context = &mut *self.context;
                let slot = context
                    .reserved_shared
                    .map_or_else(|| context.shared.place(RESERVED_SHARED_BYTES, 16), Ok)?;
                word(context.reserved_shared.insert(slot).offset.into())
            }
            _ if CLOCKS.contains(&name) => {
                let nanoseconds = name.contains("timer");
                let time = self.compute(Op::Clock { nanoseconds }, Ty::U64, &[])?;
                if name.ends_with("_hi") { self.high_word(time)? } else { time }
            }
            _ => return name.strip_prefix("%lanemask_").map(|it| self.lane_mask(it)).transpose(),
        }))
    }

    fn high_word(&mut self, value: Source) -> Result<Source> {
        self.int(IntOp::ShiftRight, Ty::U32, &[value.read_as(Ty::U64), word(32)])
    }

    fn lane_mask(&mut self, relation: &str) -> Result<Source> {
        let (of_lane_0, inverted) = match relation {
            "eq" => (1, false),
            "ge" => (!0, false),
            "gt" => (!1, false),
            "lt" => (!0, true),
            "le" => (!1, true),
            _ => return Err(format!("there is no `%lanemask_{relation}`")),
        };
        let sources = [word(of_lane_0), Source::special(Special::Lane, Ty::U32)];
        let mask = self.int(IntOp::ShiftLeft, Ty::U32, &sources)?;
        if inverted { self.not(mask) } else { Ok(mask) }
    }

    pub fn not(&mut self, value: Source) -> Result<Source> {
        self.int(IntOp::Xor, value.ty, &[value, Source::constant(u64::MAX, value.ty)])
    }
}

fn placed(variable: &Declaration, space: Space, base: Option<Special>, offset: u64) -> Variable {
    Variable { space, base, offset, bytes: variable.bytes, element_bytes: variable.ty.bytes() }
}
