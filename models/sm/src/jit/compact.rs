//! Converts affine registers between the interpreter's form and the compiled code's.
//!
//! Compiled code keeps only each span's base, in the place of the span's first lane. So a register
//! that has every lane filled in is valid in both forms.

use super::shapes::{Affine, Shapes};
use crate::interpreter::Registers;
use crate::ir::{Class, LANES, Reg, lanes_of};

impl Shapes {
    /// The first lane that shares a base with `lane`, and how far `lane` is from that base.
    #[inline]
    fn locate(&self, shape: Affine, lane: usize) -> (usize, u64) {
        let within = lane & (self.span() - 1);
        let first = if shape.per_span { lane - within } else { 0 };
        (first, (shape.stride as u64).wrapping_mul(within as u64))
    }

    /// Fills in every lane of `reg`, if compiled code keeps it as a scalar.
    pub fn expand(&self, registers: &mut Registers, reg: Reg) {
        let Some(shape) = self.of_register(reg).filter(|_| reg.class != Class::Pred) else {
            return;
        };
        let mut values = [0; LANES];
        registers.read(reg, reg.class.ty(), &mut values);
        for lane in 1..LANES {
            let (first, distance) = self.locate(shape, lane);
            values[lane] = values[first].wrapping_add(distance);
        }
        registers.write(reg, reg.class.ty(), u32::MAX, &values);
    }

    /// Makes `reg` valid in both forms, keeping the lanes in `mask`. Fails if they lack its shape.
    pub fn fit(&self, registers: &mut Registers, reg: Reg, mask: u32) -> bool {
        let Some(shape) = self.of_register(reg) else { return true };
        if reg.class == Class::Pred {
            let holding = registers.predicate(reg) & mask;
            let bits = if holding == mask { u32::MAX } else { holding };
            registers.set_predicate(reg, u32::MAX, bits);
            return holding == 0 || holding == mask;
        }
        let (ty, mut values, mut bases) = (reg.class.ty(), [0; LANES], [None; LANES]);
        registers.read(reg, ty, &mut values);
        for lane in lanes_of(mask) {
            let (first, distance) = self.locate(shape, lane);
            let base = ty.extend(values[lane].wrapping_sub(distance));
            if *bases[first].get_or_insert(base) != base {
                return false;
            }
        }
        // Spans with no lane take a neighbour's base, so that their addresses pass the checks.
        let any = bases.iter().flatten().next().copied().unwrap_or(0);
        for (lane, value) in values.iter_mut().enumerate() {
            let (first, distance) = self.locate(shape, lane);
            *value = bases[first].unwrap_or(any).wrapping_add(distance);
        }
        registers.write(reg, ty, u32::MAX, &values);
        true
    }
}
