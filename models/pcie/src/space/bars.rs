//! An endpoint's base address registers.

use std::ops::Range;

use egpusim_spec::host::BusAddr;
use egpusim_spec::pcie::header::{self, BarFlags, Command};
use egpusim_spec::pcie::resizable_bar;

use super::Space;

/// Registers, the VRAM window and the instance window.
pub(crate) const BARS: [u8; 3] = [0, 1, 3];
const RESIZABLE: u8 = 1;

impl Space {
    /// A BAR's size follows from which of its bits software can write.
    pub fn bar(&self, index: u8) -> Range<u64> {
        let first = usize::from(header::bar(index) / 4);
        let (low, high) = (self.words[first], self.words[first + 1]);
        let is_wide = BarFlags::from_bits_retain(low.value).contains(BarFlags::WIDE);
        let (high_value, high_mask) = if is_wide { (high.value, high.writable) } else { (0, !0) };
        let mask = u64::from(high_mask) << 32 | u64::from(low.writable);
        let start = (u64::from(high_value) << 32 | u64::from(low.value)) & mask;
        start..start.saturating_add(mask.wrapping_neg())
    }

    /// The BAR that claims an address, and the offset into it.
    pub fn decode(&self, address: BusAddr) -> Option<(u8, u64)> {
        let claim = |index| {
            let bar = self.bar(index);
            bar.contains(&address.0).then(|| (index, address.0 - bar.start))
        };
        BARS.into_iter().find_map(claim).filter(|_| self.allows(Command::MEMORY_SPACE))
    }

    /// Whether the word at `offset` says where a BAR is, or how large.
    pub fn places_bars(&self, offset: u16) -> bool {
        let resizing = [resizable_bar::sizes(0), resizable_bar::control(0)];
        (header::bar(0)..header::bar(header::BARS)).contains(&offset)
            || self.at.resizable_bar != 0
                && resizing.iter().any(|word| self.at.resizable_bar + word == offset)
    }

    pub(super) fn size_bar(&mut self, index: u8, bytes: u64) {
        let first = usize::from(header::bar(index) / 4);
        let mask = bytes.wrapping_neg();
        let is_wide = BarFlags::from_bits_retain(self.words[first].value).contains(BarFlags::WIDE);
        let halves = [mask as u32, (mask >> 32) as u32];
        for (word, mask) in self.words[first..=first + usize::from(is_wide)].iter_mut().zip(halves)
        {
            word.writable = mask;
            word.value = word.value & mask | word.initial;
        }
    }

    /// Gives BAR1 the size that its capability states. An unsupported size changes nothing.
    pub(super) fn fit_resizable_bar(&mut self) {
        let at = self.at.resizable_bar;
        if at == 0 {
            return;
        }
        let control = at + resizable_bar::control(0);
        let code = (self.read(control) & resizable_bar::SIZE_MASK) >> resizable_bar::SIZE_SHIFT;
        let supported =
            u64::from(self.read(at + resizable_bar::sizes(0)) >> resizable_bar::SIZES_SHIFT);
        if supported >> code & 1 == 1 {
            self.size_bar(RESIZABLE, resizable_bar::bytes(code));
        } else {
            let writable = self.words[usize::from(header::bar(RESIZABLE) / 4)..][..2].iter();
            let fixed_bits: u32 = writable.map(|word| word.writable.trailing_zeros()).sum();
            self.set(
                control,
                resizable_bar::SIZE_MASK,
                size_code(1 << fixed_bits) << resizable_bar::SIZE_SHIFT,
            );
        }
    }
}

/// The resizable BAR capability's code for a size.
pub(super) fn size_code(bytes: u64) -> u32 {
    (bytes / resizable_bar::bytes(0)).ilog2()
}
