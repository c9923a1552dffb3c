//! A Thunderbolt 3 router's serial flash, which software reads by moving its pins.

use egpusim_spec::usb4::registers::vendor::plug_events::{
    BIT_BANG, CLOCK, DESELECT, FROM_FLASH, READ_COMMAND, TO_FLASH,
};

/// Guessed.
pub const DROM_ADDRESS: u32 = 0x200;
/// A command byte and a 16-bit address.
const COMMAND_BITS: u32 = 24;
const ERASED: u8 = 0xff;

#[derive(Clone, Debug, Default)]
pub struct Flash {
    was_clock_high: bool,
    /// Rising edges of the clock since the flash was selected.
    edges: u32,
    command: u32,
}

impl Flash {
    /// Follows a write to the word of the pins, and sets the pin that the flash drives.
    pub fn follow(&mut self, pins: &mut u32, drom: &[u8]) {
        let is_clock_high = *pins & CLOCK != 0;
        if *pins & (BIT_BANG | DESELECT) != BIT_BANG {
            *self = Self::default();
        } else if is_clock_high && !self.was_clock_high {
            if self.edges < COMMAND_BITS {
                self.command = self.command << 1 | u32::from(*pins & TO_FLASH != 0);
            } else {
                let bit = self.edges - COMMAND_BITS;
                let is_set = self.byte(bit / 8, drom) << (bit % 8) & 0x80 != 0;
                *pins = *pins & !FROM_FLASH | if is_set { FROM_FLASH } else { 0 };
            }
            self.edges = self.edges.saturating_add(1);
        }
        self.was_clock_high = is_clock_high;
    }

    /// The `index`th byte of the answer to the command. The flash holds only the DROM.
    fn byte(&self, index: u32, drom: &[u8]) -> u8 {
        let offset = ((self.command & 0xffff) + index).checked_sub(DROM_ADDRESS);
        let byte = offset.and_then(|offset| drom.get(offset as usize).copied());
        byte.filter(|_| self.command >> 16 == READ_COMMAND).unwrap_or(ERASED)
    }
}
