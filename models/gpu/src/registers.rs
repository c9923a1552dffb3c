//! What the BARs show: VRAM, the ROM, the sensors and the registers.

use std::collections::VecDeque;

use egpusim_sim::{Span, Time};
use egpusim_spec::nvidia::regs::*;
use egpusim_spec::nvidia::sensors::{Alarms, Sensors, Throttle};
use egpusim_spec::nvidia::{falcon, regs};
use zerocopy::IntoBytes;

use crate::board::Board;
use crate::falcon::Falcon;
use crate::power::IDLE_CLOCKS;
use crate::task::TaskId;
use crate::{Ailment, vbios};

/// Guessed: the card's own start-up after a reset.
const START_UP_TIME: Span = Span::millis(4);
/// Guessed: how long the clocks stay up after the last work.
const IDLE_DELAY: Span = Span::secs(1);
/// What NVIDIA's GPUs answer for a register that does not exist.
const NO_REGISTER: u32 = 0xbadf_5040;
/// Invented: the booter's result when FWSEC has not run or the RISC-V core is not selected.
const BOOTER_FAILED: u32 = 0x29;

#[derive(Debug, Default)]
pub struct Registers {
    started_at: Time,
    gsp: Falcon,
    sec2: Falcon,
    pub wpr2_is_up: bool,
    window: u32,
    claimed_pages: u32,
    /// Writes on their way to VRAM: when each arrives, where, and what.
    posted: VecDeque<(Time, u64, Vec<u8>)>,
    pub interrupt_status: Interrupts,
    pub interrupts_enabled: Interrupts,
}

impl Registers {
    pub fn after_reset(now: Time) -> Self {
        Self { started_at: now + START_UP_TIME, ..Self::default() }
    }

    pub fn deadline(&self) -> Option<Time> {
        let arrival = self.posted.front().map(|&(time, ..)| time);
        [self.gsp.halts_at, self.sec2.halts_at, arrival].into_iter().flatten().min()
    }

    pub fn claimed_bytes(&self) -> u64 {
        u64::from(self.claimed_pages) << 12
    }

    /// The VRAM address that a BAR offset shows, if it shows one.
    fn vram_address(&self, bar: u8, offset: u64) -> Option<u64> {
        match bar {
            VRAM_BAR => Some(offset),
            REGISTER_BAR if PRAMIN.contains(&offset) => {
                Some((u64::from(self.window & 0xff_ffff) << 16) + offset - PRAMIN.start)
            }
            _ => None,
        }
    }

    fn falcon(&mut self, offset: u64) -> Option<(&mut Falcon, u64)> {
        let register = offset % falcon::BLOCK_BYTES;
        match offset - register {
            falcon::GSP => Some((&mut self.gsp, register)),
            falcon::SEC2 => Some((&mut self.sec2, register)),
            _ => None,
        }
    }
}

impl Board {
    pub fn read_bar(&mut self, bar: u8, offset: u64, data: &mut [u8]) {
        let sensors = SENSORS..SENSORS + size_of::<Sensors>() as u64;
        if bar == VRAM_BAR {
            self.land_writes(Time::NEVER);
        }
        if let Some(address) = self.registers.vram_address(bar, offset)
            && let Some(bytes) = self.vram.get(address, data.len())
        {
            data.copy_from_slice(bytes);
        } else if bar == REGISTER_BAR && regs::ROM.contains(&offset) {
            copy_from(&vbios::ROM, offset - regs::ROM.start, data);
        } else if bar == REGISTER_BAR && sensors.contains(&offset) {
            copy_from(self.sensors().as_bytes(), offset - SENSORS, data);
        } else {
            for (word, offset) in data.chunks_mut(4).zip((offset..).step_by(4)) {
                let value = if bar == REGISTER_BAR { self.read_register(offset) } else { None };
                if value.is_none() {
                    self.unsupported(&format!("a read of nothing, at {offset:#x} in BAR{bar}"));
                }
                copy_from(&value.unwrap_or(NO_REGISTER).to_le_bytes(), 0, word);
            }
        }
    }

    pub fn write_bar(&mut self, bar: u8, offset: u64, data: &[u8]) {
        if let Some(address) = self.registers.vram_address(bar, offset)
            && let Some(bytes) = self.vram.get(address, data.len())
        {
            if bar == VRAM_BAR && self.config.bar1_write_delay > 0.0 {
                let arrival = self.now + Span::from_secs_f64(self.config.bar1_write_delay);
                return self.registers.posted.push_back((arrival, address, data.to_vec()));
            }
            bytes.copy_from_slice(data);
            return self.vram_changed();
        }
        for (word, offset) in data.chunks(4).zip((offset..).step_by(4)) {
            let value = word.try_into().map(u32::from_le_bytes);
            if !value.is_ok_and(|value| bar == REGISTER_BAR && self.write_register(offset, value)) {
                self.unsupported(&format!("a write to nothing, at {offset:#x} in BAR{bar}"));
            }
        }
    }

    /// Puts in VRAM the delayed writes that arrive by `limit`.
    pub fn land_writes(&mut self, limit: Time) {
        while let Some((_, address, data)) = self.registers.posted.pop_front_if(|it| it.0 <= limit)
        {
            self.vram.bytes()[address as usize..][..data.len()].copy_from_slice(&data);
            self.vram_changed();
        }
    }

    /// Does what FWSEC or the booter would have done, once it has had the time.
    pub fn finish_falcons(&mut self) {
        let registers = &mut self.registers;
        registers.wpr2_is_up |= registers.gsp.finishes(self.now);
        if !registers.sec2.finishes(self.now) {
            return;
        }
        let gsp = &mut registers.gsp;
        let boots = registers.wpr2_is_up && gsp.has_selected_riscv() && !gsp.riscv_is_active;
        registers.sec2.write(self.now, falcon::MAILBOX0, if boots { 0 } else { BOOTER_FAILED });
        if boots {
            gsp.riscv_is_active = true;
            let arguments = gsp.mailboxes();
            self.start_gsp(arguments);
        }
    }

    fn read_register(&mut self, offset: u64) -> Option<u32> {
        let registers = &mut self.registers;
        let (architecture, implementation) = self.config.silicon();
        let chip = (architecture as u32) << 24 | implementation << 20;
        let has_started = self.now >= registers.started_at;
        Some(match offset {
            BOOT_0 => chip | u32::from(self.config.identity().revision),
            BOOT_42 => chip,
            BAR0_WINDOW => registers.window,
            TIME_LOW => self.now.elapsed().as_nanos() as u32,
            TIME_HIGH => (self.now.elapsed().as_nanos() >> 32) as u32,
            BOOT_PROGRESS_MASK => has_started.into(),
            BOOT_PROGRESS if has_started => BOOT_COMPLETE,
            VRAM_MIB => (self.vram.size() >> 20) as u32,
            WPR2_HIGH if registers.wpr2_is_up => (self.vram.size() >> 12 << 4) as u32,
            INTERRUPT_STATUS => registers.interrupt_status.bits(),
            INTERRUPT_ENABLE | INTERRUPT_DISABLE => registers.interrupts_enabled.bits(),
            VRAM_CLAIMED_PAGES => registers.claimed_pages,
            BOOT_PROGRESS | WPR2_HIGH | BAR1_BLOCK | MMU_INVALIDATE | RPC_DOORBELL => 0,
            _ => {
                let (falcon, register) = registers.falcon(offset)?;
                falcon.read(self.now, register)?
            }
        })
    }

    /// False if there is no such register.
    fn write_register(&mut self, offset: u64, value: u32) -> bool {
        let registers = &mut self.registers;
        let interrupts = Interrupts::from_bits_truncate(value);
        match offset {
            DOORBELL => self.ring_channel(value),
            RPC_DOORBELL => self.ring_gsp(),
            BAR0_WINDOW => registers.window = value,
            BAR1_BLOCK => return value >> 31 == 0,
            INTERRUPT_STATUS => registers.interrupt_status -= interrupts,
            INTERRUPT_ENABLE => registers.interrupts_enabled |= interrupts,
            INTERRUPT_DISABLE => registers.interrupts_enabled -= interrupts,
            MMU_INVALIDATE => self.mmu.invalidate(),
            VRAM_CLAIMED_PAGES => registers.claimed_pages = value,
            _ => return self.write_falcon(offset, value),
        }
        true
    }

    fn write_falcon(&mut self, offset: u64, value: u32) -> bool {
        let was_active = self.registers.gsp.riscv_is_active;
        let target = self.registers.falcon(offset);
        let exists =
            target.is_some_and(|(falcon, register)| falcon.write(self.now, register, value));
        if was_active && !self.registers.gsp.riscv_is_active {
            self.stop_gsp();
        }
        exists
    }

    fn sensors(&mut self) -> Sensors {
        let Self { now, meter, ref governor, ref engines, .. } = *self;
        governor.sample(now);
        let milli = |value: f64| ((value * 1e3).round() as u32).into();
        let is_idle =
            engines.busy() == 0 && self.last_work.is_none_or(|time| now >= time + IDLE_DELAY);
        let clocks = if is_idle { IDLE_CLOCKS } else { governor.clocks };
        let mut throttle = governor.throttle;
        throttle.set(Throttle::IDLE, is_idle);
        let mut alarms = Alarms::empty();
        alarms.set(Alarms::SUPPLY, governor.supply_alarm);
        alarms.set(Alarms::FAN, governor.surroundings.fan_is_dead);
        let (kernel_start, kernel_channel) = match engines.oldest_kernel() {
            Some((since, TaskId::Channel(token))) => (since, token),
            _ => (now, 0),
        };
        Sensors {
            signature: Sensors::SIGNATURE.into(),
            millicelsius: milli(governor.course.celsius(now)),
            milliwatts: milli(
                meter.map_or(governor.watts, |it| it.after(now, governor.watts).watts),
            ),
            power_limit_milliwatts: milli(governor.power_limit()),
            supply_milliwatts: milli(
                governor.surroundings.supply_watts.unwrap_or(self.config.max_power_limit),
            ),
            clock_mhz: (clocks.core_mhz as u16).into(),
            memory_clock_mhz: (clocks.memory_mhz as u16).into(),
            fan_percent: ((governor.course.fan * 100.0).round() as u16).into(),
            throttle: throttle.bits().into(),
            alarms: alarms.bits().into(),
            busy: engines.busy().into(),
            utilization_percent: engines.compute_use.percent(now).into(),
            copy_utilization_percent: engines.copy_use.percent(now).into(),
            ecc_errors: u32::from(self.ailments.bites(Ailment::EccError)).into(),
            tenant_bytes: self.tenant_bytes.into(),
            oldest_kernel_micros: (now - kernel_start).as_nanos().div_ceil(1000).into(),
            oldest_kernel_channel: kernel_channel.into(),
            reserved: 0.into(),
            progress: engines.progress.map(Into::into),
        }
    }
}

/// Fills `data` from `source` at `offset`, and with zeros past its end.
fn copy_from(source: &[u8], offset: u64, data: &mut [u8]) {
    let source = source.get(offset as usize..).unwrap_or_default();
    let (covered, rest) = data.split_at_mut(source.len().min(data.len()));
    covered.copy_from_slice(&source[..covered.len()]);
    rest.fill(0);
}
