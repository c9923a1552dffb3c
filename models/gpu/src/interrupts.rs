//! The interrupt tree: vectors latch in leaves, and each pair of leaves is a subtree.
//!
//! ```text
//! vector -> pending & enabled -> subtree & armed -> MSI, on a rising edge
//! ```

use egpusim_spec::nvidia::regs::*;

#[derive(Clone, Debug, Default)]
pub struct InterruptTree {
    pending: [u32; INTERRUPT_LEAVES],
    enabled: [u32; INTERRUPT_LEAVES],
    armed: u32,
}

impl InterruptTree {
    pub fn read(&self, offset: u64) -> Option<u32> {
        Some(match (offset, leaf(offset)) {
            (INTERRUPT_TOP, _) => self.top(),
            (INTERRUPT_ARM | INTERRUPT_DISARM, _) => self.armed,
            (_, Some((INTERRUPT_STATUS, leaf))) => self.pending[leaf],
            (_, Some((INTERRUPT_ENABLE | INTERRUPT_DISABLE, leaf))) => self.enabled[leaf],
            _ => return None,
        })
    }

    /// Whether the write sends an MSI. `None` if there is no such register.
    pub fn write(&mut self, offset: u64, value: u32) -> Option<bool> {
        let before = self.asserted();
        match (offset, leaf(offset)) {
            (INTERRUPT_TRIGGER, _) => return Some(self.raise(value)),
            (INTERRUPT_ARM, _) => self.armed |= value,
            (INTERRUPT_DISARM, _) => self.armed &= !value,
            (_, Some((INTERRUPT_STATUS, leaf))) => self.pending[leaf] &= !value,
            (_, Some((INTERRUPT_ENABLE, leaf))) => self.enabled[leaf] |= value,
            (_, Some((INTERRUPT_DISABLE, leaf))) => self.enabled[leaf] &= !value,
            _ => return None,
        }
        Some(self.asserted() & !before != 0)
    }

    /// Whether that sends an MSI.
    pub fn raise(&mut self, vector: u32) -> bool {
        let before = self.asserted();
        if let Some(leaf) = self.pending.get_mut(vector as usize / 32) {
            *leaf |= 1 << (vector % 32);
        }
        self.asserted() & !before != 0
    }

    /// The same for the vectors that need no arming.
    pub fn raise_direct(&mut self, cause: Interrupts) -> bool {
        self.pending[0] |= cause.bits();
        self.enabled[0] & cause.bits() != 0
    }

    fn top(&self) -> u32 {
        let leaves = 0..INTERRUPT_LEAVES;
        let active = leaves.filter(|&leaf| self.pending[leaf] & self.enabled[leaf] != 0);
        active.fold(0, |top, leaf| top | 1 << (leaf / 2))
    }

    fn asserted(&self) -> u32 {
        self.top() & self.armed
    }
}

/// The first register of the array that `offset` may lie in, and its index there.
fn leaf(offset: u64) -> Option<(u64, usize)> {
    let within = offset % (4 * INTERRUPT_LEAVES as u64);
    within.is_multiple_of(4).then_some((offset - within, within as usize / 4))
}
