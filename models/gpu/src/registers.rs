//! The state behind BAR0's registers.

use std::collections::{BTreeMap, VecDeque};

use egpusim_sim::{Span, Time};
use egpusim_spec::nvidia::falcon;

use crate::aperture::Aperture;
use crate::falcon::Falcon;
use crate::interrupts::InterruptTree;
use crate::tenant::Claim;

/// Guessed: the card's own start-up after a reset.
const START_UP_TIME: Span = Span::millis(4);
/// Invented: the booter's result when FWSEC has not run or the RISC-V core is not selected.
const BOOTER_FAILED: u32 = 0x29;
/// Registers that keep what is written, and whose effect the model does not need.
pub const SETTINGS: [u64; 5] = [
    0x9140,    // NV_PTIMER_INTR_EN_0. Nothing sets the alarm, which is left out.
    0x10_0c10, // NV_PFB_NISO_FLUSH_SYSMEM_ADDR. DMA is in order without a flushing read.
    0x10_0c40, // NV_PFB_NISO_FLUSH_SYSMEM_ADDR_HI
    0xb8_30a0, // MMU_INVALIDATE_PDB. Every address space is invalidated, whichever it names.
    0xb8_30a4, // MMU_INVALIDATE_UPPER_PDB
];

#[derive(Clone, Debug, Default)]
pub struct Registers {
    pub started_at: Time,
    pub gsp: Falcon,
    sec2: Falcon,
    pub wpr2_is_up: bool,
    pub window: u32,
    /// BAR1's and the instance BAR's.
    pub apertures: [Aperture; 2],
    pub claim: Claim,
    /// Writes on their way to VRAM: when each arrives, where, and what.
    pub posted: VecDeque<(Time, u64, Vec<u8>)>,
    pub interrupts: InterruptTree,
    /// How far software has put the nanosecond clock forward.
    pub clock_offset: u64,
    /// The high half of the time that it is setting.
    pub new_time_high: u32,
    /// What has been written to the [`SETTINGS`].
    pub settings: BTreeMap<u64, u32>,
}

/// What comes of the booter's run.
pub enum Boot {
    Starts { arguments: u64 },
    Unloads,
    Fails(&'static str),
}

impl Registers {
    pub fn after_reset(now: Time) -> Self {
        Self { started_at: now + START_UP_TIME, gsp: Falcon::halted(), ..Self::default() }
    }

    pub fn deadline(&self) -> Option<Time> {
        let arrival = self.posted.front().map(|&(time, ..)| time);
        [self.gsp.halts_at, self.sec2.halts_at, arrival].into_iter().flatten().min()
    }

    /// Does what FWSEC or the booter would have done, once it has had the time.
    pub fn finish_falcons(&mut self, now: Time) -> Option<Boot> {
        self.wpr2_is_up |= self.gsp.finishes(now);
        if !self.sec2.finishes(now) {
            return None;
        }
        let (result, boot) = if self.sec2.mailboxes() as u32 == falcon::UNLOAD {
            (self.wpr2_is_up, self.gsp.riscv_is_active) = (false, false);
            self.apertures = Default::default();
            (0, Boot::Unloads)
        } else if !self.wpr2_is_up {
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
