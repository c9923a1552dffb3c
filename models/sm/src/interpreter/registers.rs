//! A warp's register file. Each call of a function has a window of it.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::ir::{Class, Function, Kernel, LANES, Lanes, Reg, Ty, lanes_of};

/// One word for each lane, aligned for the host's vector instructions.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(64))]
pub struct Row(pub [u32; LANES]);

/// How the rows of one call of a function are laid out, from its first register's on. The row
/// before that, and all after the registers, are compiled code's.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The first of those with 16 bytes for each row of registers.
    pub scalars: usize,
    /// The first of those with a word for each basic block.
    pub waiting: usize,
    /// The distance to the first register of a function that it calls.
    pub rows: usize,
}

impl Window {
    /// Where the kernel's own body has its first register.
    pub const FIRST: usize = 1;

    pub fn of(function: &Function) -> Self {
        let scalars = function.register_words as usize / LANES;
        let waiting = scalars + scalars.div_ceil(8);
        Self { scalars, waiting, rows: waiting + function.blocks.len().div_ceil(LANES) + 1 }
    }
}

pub struct Registers<'a> {
    /// The windows of all the warp's calls.
    pub rows: &'a mut Vec<Row>,
    /// Where the one in use has its first register.
    pub first: usize,
}

impl Registers<'_> {
    /// Zeroes the registers that a function may read before it writes them, in both executors' forms.
    pub fn clear(&mut self, kernel: &Kernel, function: &Function) {
        let Window { scalars, waiting, .. } = Window::of(function);
        let unwritten = &kernel.blocks[function.blocks.start as usize].live_in;
        for &reg in unwritten {
            self.write(reg, reg.class.ty(), u32::MAX, &[0; LANES]);
        }
        if !unwritten.is_empty() {
            self.rows[self.first + scalars..self.first + waiting].fill(Row::default());
        }
    }

    #[inline]
    pub fn predicate(&self, reg: Reg) -> u32 {
        self.rows[self.first + reg.word as usize / LANES].0[reg.word as usize % LANES]
    }

    #[inline]
    pub fn set_predicate(&mut self, reg: Reg, mask: u32, value: u32) {
        let word =
            &mut self.rows[self.first + reg.word as usize / LANES].0[reg.word as usize % LANES];
        *word = *word & !mask | value & mask;
    }

    #[inline]
    fn wide(&self, reg: Reg) -> &Lanes {
        let rows: &[Row; 2] =
            self.rows[self.first + reg.word as usize / LANES..].first_chunk().expect("two rows");
        zerocopy::transmute_ref!(rows)
    }

    #[inline]
    fn wide_mut(&mut self, reg: Reg) -> &mut Lanes {
        let rows: &mut [Row; 2] = self.rows[self.first + reg.word as usize / LANES..]
            .first_chunk_mut()
            .expect("two rows");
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
                let row = &self.rows[self.first + reg.word as usize / LANES].0;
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
                let row = &mut self.rows[self.first + reg.word as usize / LANES].0;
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
