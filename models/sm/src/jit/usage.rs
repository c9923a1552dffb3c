//! What a kernel does with each register, wherever in it that is.

use crate::ir::{Collective, FloatOp, Instr, IntOp, Kernel, Op, Reg, Source, Space, Ty, Value};

#[derive(Clone, Copy, Debug, Default)]
pub struct Use {
    /// Its value, if it is written once, by a move of a constant.
    pub constant: Option<u64>,
    /// The offset of the kernel's parameter, if it is written once, by a load of all of that.
    pub parameter: Option<u32>,
    /// Whether the bits of a NaN in it could ever be told from those of another.
    pub is_inspected: bool,
    /// Whether it is read by integer arithmetic or as an address.
    pub indexes: bool,
    /// The most bits of it that are read.
    pub bits_read: u32,
}

impl Use {
    /// Whether compiled code knows its value without keeping it.
    pub fn is_fixed(self) -> bool {
        self.constant.is_some() || self.parameter.is_some()
    }
}

#[derive(Debug)]
pub struct Usage(Vec<Use>);

impl Usage {
    pub fn new(kernel: &Kernel) -> Self {
        let (mut uses, mut written) =
            (vec![Use::default(); kernel.registers], vec![false; kernel.registers]);
        // Registers that may be read before they are written start as zero.
        for function in &kernel.functions {
            for reg in &kernel.blocks[function.blocks.start as usize].live_in {
                written[reg.index as usize] = true;
            }
        }
        let mut copies = Vec::new();
        for instr in &kernel.code {
            for reg in &instr.destinations {
                let is_first = !std::mem::replace(&mut written[reg.index as usize], true);
                uses[reg.index as usize].parameter =
                    parameter_read(kernel, instr).filter(|_| is_first);
                let is_move = instr.op == Op::Int(IntOp::Move) && instr.ty == instr.sources[0].ty;
                uses[reg.index as usize].constant =
                    match instr.sources.first().map(|source| source.value) {
                        Some(Value::Constant(value)) if is_first && is_move => {
                            Some(reg.class.ty().extend(value))
                        }
                        _ => None,
                    };
            }
            for (index, source) in instr.sources.iter().enumerate() {
                let Some(reg) = source.reg() else { continue };
                let own = &mut uses[reg.index as usize];
                own.bits_read = own.bits_read.max(source.ty.bits());
                own.indexes |= match instr.op {
                    Op::Load(_) | Op::Store(_) | Op::Atomic(..) | Op::Call(_) => index == 0,
                    op => matches!(op, Op::Int(_)),
                };
                let is_whole = source.ty.bits() == reg.class.ty().bits();
                if is_whole && is_copied(instr, index) && reg.class == instr.destinations[0].class {
                    copies.push((reg, instr.destinations[0]));
                } else {
                    own.is_inspected |= !(is_whole && ignores_payload(instr, source.ty));
                }
            }
        }
        let mut spread = |&&(from, to): &&(Reg, Reg)| {
            uses[to.index as usize].is_inspected
                && !std::mem::replace(&mut uses[from.index as usize].is_inspected, true)
        };
        while copies.iter().rev().filter(&mut spread).count() > 0 {}
        Self(uses)
    }

    pub fn of(&self, reg: Reg) -> Use {
        self.0[reg.index as usize]
    }

    /// Its value, extended by its type, if that is known now.
    pub fn constant(&self, source: Source) -> Option<u64> {
        match source.value {
            Value::Constant(value) => Some(value),
            Value::Reg(reg) => self.of(reg).constant.map(|value| source.ty.extend(value)),
            Value::Special(_) => None,
        }
    }
}

fn parameter_read(kernel: &Kernel, instr: &Instr) -> Option<u32> {
    let (Op::Load(place), [reg], Value::Constant(0)) =
        (instr.op, &instr.destinations[..], instr.sources.first()?.value)
    else {
        return None;
    };
    let (offset, bytes, last) =
        (u32::try_from(place.offset).ok()?, instr.ty.bytes(), kernel.info.parameters.last()?);
    let is_whole = place.space == Space::Param && instr.ty.bits() == reg.class.ty().bits();
    (is_whole && offset.is_multiple_of(bytes) && offset + bytes <= last.offset + last.bytes)
        .then_some(offset)
}

fn is_copied(instr: &Instr, index: usize) -> bool {
    let moves = match instr.op {
        Op::Int(IntOp::Move) | Op::Collective(Collective::Shuffle(_)) => index == 0,
        Op::Int(IntOp::Select) => index < 2,
        _ => false,
    };
    moves && instr.sources[index].ty.bits() == instr.ty.bits()
}

/// Arithmetic treats all NaNs alike.
fn ignores_payload(instr: &Instr, from: Ty) -> bool {
    let Op::Float(op, mode) = instr.op else { return false };
    match (op, from) {
        (FloatOp::CopySign, _) | (FloatOp::Approximate(_), Ty::F64) => false,
        (FloatOp::Convert, Ty::F32 | Ty::F64) => {
            !instr.ty.is_float() || from == Ty::F32 && matches!(instr.ty, Ty::F16 | Ty::Bf16)
        }
        (_, Ty::F32 | Ty::F64) => !mode.xor_sign,
        _ => false,
    }
}
