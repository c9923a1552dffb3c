//! The state behind BAR0's registers.

use std::collections::VecDeque;
use std::ops::Range;

use egpusim_sim::{Span, Time};
use egpusim_spec::nvidia::falcon;
use egpusim_spec::nvidia::regs::*;

use crate::falcon::Falcon;

/// Guessed: the card's own start-up after a reset.
const START_UP_TIME: Span = Span::millis(4);
/// Invented: the booter's result when FWSEC has not run or the RISC-V core is not selected.
const BOOTER_FAILED: u32 = 0x29;

#[derive(Clone, Debug, Default)]
pub struct Registers {
    pub started_at: Time,
    pub gsp: Falcon,
    sec2: Falcon,
    pub wpr2_is_up: bool,
    pub window: u32,
    pub claimed_pages: u32,
    /// Writes on their way to VRAM: when each arrives, where, and what.
    pub posted: VecDeque<(Time, u64, Vec<u8>)>,
    pub interrupt_status: Interrupts,
    pub interrupts_enabled: Interrupts,
    /// BAR1's bus addresses.
    pub bar1: Range<u64>,
}

/// What comes of the booter's run.
pub enum Boot {
    Starts { arguments: u64 },
    Fails(&'static str),
}

impl Registers {
    pub fn after_reset(now: Time, bar1: Range<u64>) -> Self {
        Self { started_at: now + START_UP_TIME, bar1, ..Self::default() }
    }

    pub fn deadline(&self) -> Option<Time> {
        let arrival = self.posted.front().map(|&(time, ..)| time);
        [self.gsp.halts_at, self.sec2.halts_at, arrival].into_iter().flatten().min()
    }

    pub fn claimed_bytes(&self) -> u64 {
        u64::from(self.claimed_pages) << 12
    }

    /// The VRAM address that a BAR offset shows, if it shows one.
    pub fn vram_address(&self, bar: u8, offset: u64) -> Option<u64> {
        match bar {
            VRAM_BAR => Some(offset),
            REGISTER_BAR if PRAMIN.contains(&offset) => {
                Some((u64::from(self.window & 0xff_ffff) << 16) + offset - PRAMIN.start)
            }
            _ => None,
        }
    }

    /// Does what FWSEC or the booter would have done, once it has had the time.
    pub fn finish_falcons(&mut self, now: Time) -> Option<Boot> {
        self.wpr2_is_up |= self.gsp.finishes(now);
        if !self.sec2.finishes(now) {
            return None;
        }
        let (result, boot) = if !self.wpr2_is_up {
            (BOOTER_FAILED, Boot::Fails("FWSEC has not run"))
        } else if !self.gsp.has_selected_riscv() {
            (BOOTER_FAILED, Boot::Fails("the GSP's RISC-V core is not selected"))
        } else if std::mem::replace(&mut self.gsp.riscv_is_active, true) {
            (BOOTER_FAILED, Boot::Fails("the GSP has been started already"))
        } else {
            (0, Boot::Starts { arguments: self.gsp.mailboxes() })
        };
        self.sec2.write(now, falcon::MAILBOX0, result);
        Some(boot)
    }

    /// The falcon that a register belongs to, and the register's offset in it.
    pub fn falcon(&mut self, offset: u64) -> Option<(&mut Falcon, u64)> {
        let register = offset % falcon::BLOCK_BYTES;
        match offset - register {
            falcon::GSP => Some((&mut self.gsp, register)),
            falcon::SEC2 => Some((&mut self.sec2, register)),
            _ => None,
        }
    }
}
