//! A warp's register file.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::ir::{Class, LANES, Lanes, Reg, Ty, lanes_of};

/// One word for each lane, aligned for the host's vector instructions.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(64))]
pub struct Row(pub [u32; LANES]);

pub struct Registers<'a>(pub &'a mut [Row]);

impl Registers<'_> {
    #[inline]
    pub fn predicate(&self, reg: Reg) -> u32 {
        self.0[reg.word as usize / LANES].0[reg.word as usize % LANES]
    }

    #[inline]
    pub fn set_predicate(&mut self, reg: Reg, mask: u32, value: u32) {
        let word = &mut self.0[reg.word as usize / LANES].0[reg.word as usize % LANES];
        *word = *word & !mask | value & mask;
    }

    #[inline]
    fn wide(&self, reg: Reg) -> &Lanes {
        let rows: &[Row; 2] = self.0[reg.word as usize / LANES..].first_chunk().expect("two rows");
        zerocopy::transmute_ref!(rows)
    }

    #[inline]
    fn wide_mut(&mut self, reg: Reg) -> &mut Lanes {
        let rows: &mut [Row; 2] =
            self.0[reg.word as usize / LANES..].first_chunk_mut().expect("two rows");
        zerocopy::transmute_mut!(rows)
    }

    /// Every lane's value, extended by `ty`.
    #[inline]
    pub fn read(&self, reg: Reg, ty: Ty, out: &mut Lanes) {
        match reg.class {
            Class::Pred => {
                let bits = self.predicate(reg);
                fill(out, |lane| (bits >> lane & 1).into());
            }
            Class::Narrow => {
                let row = &self.0[reg.word as usize / LANES].0;
                match ty {
                    Ty::S32 => fill(out, |lane| row[lane] as i32 as u64),
                    _ if ty.bits() >= 32 => fill(out, |lane| row[lane].into()),
                    _ => fill(out, |lane| ty.extend(row[lane].into())),
                }
            }
            Class::Wide if ty.bits() == 64 => *out = *self.wide(reg),
            Class::Wide => fill(out, |lane| ty.extend(self.wide(reg)[lane])),
        }
    }

    /// Sets the lanes in `mask` to values of type `ty`.
    #[inline]
    pub fn write(&mut self, reg: Reg, ty: Ty, mask: u32, values: &Lanes) {
        match reg.class {
            Class::Pred => {
                let bits = values.iter().rev().fold(0, |bits, value| bits << 1 | *value as u32 & 1);
                self.set_predicate(reg, mask, bits);
            }
            Class::Narrow => {
                let row = &mut self.0[reg.word as usize / LANES].0;
                if mask == u32::MAX && ty.bits() >= 32 {
                    fill(row, |lane| values[lane] as u32);
                } else {
                    for lane in lanes_of(mask) {
                        row[lane] = ty.extend(values[lane]) as u32;
                    }
                }
            }
            Class::Wide if mask == u32::MAX && ty.bits() == 64 => *self.wide_mut(reg) = *values,
            Class::Wide => {
                let row = self.wide_mut(reg);
                for lane in lanes_of(mask) {
                    row[lane] = ty.extend(values[lane]);
                }
            }
        }
    }
}

#[inline(always)]
fn fill<T>(out: &mut [T; LANES], value: impl Fn(usize) -> T) {
    for (lane, out) in out.iter_mut().enumerate() {
        *out = value(lane);
    }
}
