//! A falcon's registers. It takes time to reset and to run, but executes nothing.

use std::collections::BTreeMap;

use egpusim_sim::{Span, Time};
use egpusim_spec::nvidia::falcon::*;

/// Guessed.
const SCRUB_TIME: Span = Span::micros(100);
/// Guessed: how long FWSEC or the booter runs.
const RUN_TIME: Span = Span::millis(1);
/// Guessed: 64 KiB each for code and data.
const MEMORY_SIZES: u32 = 0x100 << 9 | 0x100;
/// Guessed: revision 6, with the highest security model and one port to each memory.
const CORE: u32 = 0x1136;

#[derive(Clone, Debug, Default)]
pub struct Falcon {
    stored: BTreeMap<u64, u32>,
    scrubbed_at: Time,
    /// When the program that was started ends.
    pub halts_at: Option<Time>,
    has_halted: bool,
    pub riscv_is_active: bool,
    /// IRQSTAT.
    pub interrupts: u32,
}

impl Falcon {
    /// As the card's own start-up leaves the GSP's.
    pub fn halted() -> Self {
        Self { has_halted: true, ..Self::default() }
    }

    pub fn read(&self, now: Time, register: u64) -> Option<u32> {
        let flag = |set: bool, bit: u32| if set { bit } else { 0 };
        Some(match register {
            HWCFG => MEMORY_SIZES,
            HWCFG1 => CORE,
            HWCFG2 => HAS_RISCV | flag(!self.can_start(now), SCRUBBING),
            CPUCTL => flag(self.has_halted, HALTED),
            DMATRFCMD => DMA_IDLE,
            IRQSTAT => self.interrupts,
            IRQSCLR => 0,
            RISCV_IRQMASK | RISCV_IRQDEST => flag(self.riscv_is_active, SWGEN0),
            RISCV_CPUCTL => flag(self.riscv_is_active, RISCV_ACTIVE),
            RISCV_BCR_CTRL => self.stored(register) | CORE_VALID,
            _ if is_storage(register) => self.stored(register),
            _ => return None,
        })
    }

    /// False if there is no such register.
    pub fn write(&mut self, now: Time, register: u64, value: u32) -> bool {
        match register {
            ENGINE if value & 1 != 0 => {
                *self = Self { scrubbed_at: Time::NEVER, ..Self::default() }
            }
            ENGINE => self.scrubbed_at = self.scrubbed_at.min(now + SCRUB_TIME),
            CPUCTL if value & START != 0 && self.can_start(now) => {
                (self.halts_at, self.has_halted) = (Some(now + RUN_TIME), false);
            }
            IRQSCLR => self.interrupts &= !value,
            CPUCTL | DMATRFCMD | INTR_RETRIGGER => {}
            _ if is_storage(register) => drop(self.stored.insert(register, value)),
            _ => return false,
        }
        true
    }

    /// False from the start of a reset until its memory has been scrubbed.
    pub fn can_start(&self, now: Time) -> bool {
        now >= self.scrubbed_at
    }

    /// Whether its program has just ended.
    pub fn finishes(&mut self, now: Time) -> bool {
        let finished = self.halts_at.take_if(|&mut time| time <= now).is_some();
        self.has_halted |= finished;
        finished
    }

    pub fn has_selected_riscv(&self) -> bool {
        self.stored(RISCV_BCR_CTRL) & SELECT_RISCV != 0
    }

    pub fn mailboxes(&self) -> u64 {
        u64::from(self.stored(MAILBOX1)) << 32 | u64::from(self.stored(MAILBOX0))
    }

    fn stored(&self, register: u64) -> u32 {
        self.stored.get(&register).copied().unwrap_or(0)
    }
}

fn is_storage(register: u64) -> bool {
    matches!(register, MAILBOX0 | MAILBOX1 | ENGINE | RISCV_BCR_CTRL)
        || FIRMWARE_REGISTERS.contains(&register)
}
