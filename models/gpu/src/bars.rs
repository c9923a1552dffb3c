//! What the BARs show: VRAM, the ROM, the sensors and the registers.

use std::ops::Range;

use egpusim_sim::{Kind, Span, Time};
use egpusim_spec::nvidia::falcon;
use egpusim_spec::nvidia::regs::*;
use egpusim_spec::nvidia::sensors::{Alarms, Sensors, Throttle};
use zerocopy::IntoBytes;

use crate::board::Board;
use crate::power::IDLE_CLOCKS;
use crate::taint::Spread;
use crate::task::TaskId;
use crate::{Fault, records, vbios};

/// Guessed: how long the clocks stay up after the last work.
const IDLE_DELAY: Span = Span::secs(1);
/// What NVIDIA's GPUs answer for a register that does not exist.
const NO_REGISTER: u32 = 0xbadf_5040;
const SENSOR_BLOCK: Range<u64> = SENSORS..SENSORS + size_of::<Sensors>() as u64;

/// Why an access did nothing.
struct Finding {
    kind: &'static Kind,
    /// How far damage must have spread to explain it.
    excuse: Spread,
    text: String,
}

pub fn read(board: &mut Board, bar: u8, offset: u64, data: &mut [u8]) {
    if bar == VRAM_BAR {
        board.land_writes(Time::NEVER);
    }
    if let Some(address) = in_vram(board, bar, offset, data.len()) {
        data.copy_from_slice(board.vram.read(address, data.len()));
    } else if bar == REGISTER_BAR && ROM.contains(&offset) {
        copy_from(&vbios::ROM, offset - ROM.start, data);
    } else if bar == REGISTER_BAR && SENSOR_BLOCK.contains(&offset) {
        copy_from(sensors(board).as_bytes(), offset - SENSORS, data);
    } else {
        for (word, offset) in data.chunks_mut(4).zip((offset..).step_by(4)) {
            let value = if bar == REGISTER_BAR { read_register(board, offset) } else { None };
            if value.is_none() {
                let Finding { kind, excuse, text } = miss(board, "a read of", bar, offset, 4);
                board.report(kind, excuse, &text);
            }
            copy_from(&value.unwrap_or(NO_REGISTER).to_le_bytes(), 0, word);
        }
    }
}

pub fn write(board: &mut Board, bar: u8, offset: u64, data: &[u8]) {
    let is_spoilt = board.taint.spoils_write(data);
    if let Some(address) = in_vram(board, bar, offset, data.len()) {
        board.taint.write(address..address + data.len() as u64, is_spoilt);
        if bar == VRAM_BAR && board.config.bar1_write_delay > 0.0 {
            let arrival = board.now + Span::from_secs_f64(board.config.bar1_write_delay);
            return board.registers.posted.push_back((arrival, address, data.to_vec()));
        }
        board.vram.write(address, data.len()).copy_from_slice(data);
        return board.vram_changed();
    }
    for (word, offset) in data.chunks(4).zip((offset..).step_by(4)) {
        let outcome = match word.try_into() {
            Ok(word) if bar == REGISTER_BAR => {
                write_register(board, offset, u32::from_le_bytes(word))
            }
            _ => Err(miss(board, "a write to", bar, offset, word.len())),
        };
        if is_spoilt {
            spoil_register(board, offset);
        } else if let Err(Finding { kind, excuse, text }) = outcome {
            board.report(kind, excuse, &text);
        }
    }
}

/// Notes what is left other than software believes, because a write of its never arrived.
pub fn lose_write(board: &mut Board, bar: u8, offset: u64, len: usize) {
    if let Some(address) = in_vram(board, bar, offset, len) {
        board.taint.write(address..address + len as u64, true);
    } else if bar == REGISTER_BAR {
        for offset in (offset..offset + len as u64).step_by(4) {
            spoil_register(board, offset);
        }
    }
}

fn spoil_register(board: &mut Board, offset: u64) {
    match offset {
        MMU_INVALIDATE => board.mmu.miss_invalidation(&board.vram),
        // Writes through it now land anywhere in VRAM.
        BAR0_WINDOW => board.taint.spread_to(Spread::Bars),
        DOORBELL | RPC_DOORBELL => {}
        _ if board.registers.falcon(offset).is_some() => {
            let mailboxes = [falcon::MAILBOX0, falcon::MAILBOX1].map(|it| falcon::GSP + it);
            board.taint.are_mailboxes_wrong |= mailboxes.contains(&offset);
            board.taint.spread_to(Spread::Driver);
        }
        _ => {}
    }
}

fn in_vram(board: &Board, bar: u8, offset: u64, len: usize) -> Option<u64> {
    let address = board.registers.vram_address(bar, offset)?;
    board.vram.holds(address, len as u64).then_some(address)
}

/// Says whether an access that reached nothing would have reached something on a real card.
fn miss(board: &Board, access: &str, bar: u8, offset: u64, len: usize) -> Finding {
    let (kind, excuse, what) = if board.registers.vram_address(bar, offset).is_some() {
        // An address may have been made of all ones.
        let excuse = if board.taint.has_read_failed { Spread::Nowhere } else { Spread::Driver };
        (&records::BAD_ACCESS, excuse, "what lies past the end of VRAM")
    } else if bar != REGISTER_BAR {
        (&records::UNSUPPORTED, Spread::Bars, "nothing")
    } else if len < 4 || !offset.is_multiple_of(4) {
        (&records::BAD_ACCESS, Spread::Bars, "part of a register")
    } else if is_read_only(offset) {
        (&records::BAD_ACCESS, Spread::Bars, "what is read-only")
    } else {
        (&records::UNSUPPORTED, Spread::Bars, "nothing")
    };
    Finding { kind, excuse, text: format!("{access} {what}, at {offset:#x} in BAR{bar}") }
}

fn is_read_only(offset: u64) -> bool {
    matches!(offset, BOOT_0 | BOOT_42 | BOOT_PROGRESS | VRAM_MIB | WPR2_HIGH | VRAM_UTILIZATION)
        || ROM.contains(&offset)
        || SENSOR_BLOCK.contains(&offset)
}

fn read_register(board: &mut Board, offset: u64) -> Option<u32> {
    let Board { registers, config, vram, now, .. } = board;
    let (architecture, implementation) = config.silicon();
    let chip = (architecture as u32) << 24 | implementation << 20;
    let has_started = *now >= registers.started_at;
    Some(match offset {
        BOOT_0 => chip | u32::from(config.identity().revision),
        BOOT_42 => chip | u32::from(config.identity().revision) << 12,
        BAR0_WINDOW => registers.window,
        TIME_LOW => now.elapsed().as_nanos() as u32,
        TIME_HIGH => (now.elapsed().as_nanos() >> 32) as u32,
        BOOT_PROGRESS_MASK => has_started.into(),
        BOOT_PROGRESS if has_started => BOOT_COMPLETE,
        VRAM_MIB => (vram.size() >> 20) as u32,
        WPR2_HIGH if registers.wpr2_is_up => (vram.size() >> 12 << 4) as u32,
        INTERRUPT_STATUS => registers.interrupt_status.bits(),
        INTERRUPT_ENABLE | INTERRUPT_DISABLE => registers.interrupts_enabled.bits(),
        VRAM_CLAIMED_PAGES => registers.claimed_pages,
        VRAM_UTILIZATION => board.engines.vram_use.percent(*now).into(),
        BOOT_PROGRESS | WPR2_HIGH | BAR1_BLOCK | MMU_INVALIDATE | RPC_DOORBELL => 0,
        _ => {
            let (falcon, register) = registers.falcon(offset)?;
            falcon.read(*now, register)?
        }
    })
}

fn write_register(board: &mut Board, offset: u64, value: u32) -> Result<(), Finding> {
    let registers = &mut board.registers;
    let interrupts = Interrupts::from_bits_truncate(value);
    match offset {
        DOORBELL => return ring(board, value),
        RPC_DOORBELL => {
            board.gsp.is_rung = true;
            board.wake_gsp();
        }
        BAR0_WINDOW => registers.window = value,
        BAR1_BLOCK if value >> 31 == 0 => {}
        INTERRUPT_STATUS => registers.interrupt_status -= interrupts,
        INTERRUPT_ENABLE => registers.interrupts_enabled |= interrupts,
        INTERRUPT_DISABLE => registers.interrupts_enabled -= interrupts,
        MMU_INVALIDATE => board.mmu.invalidate(),
        VRAM_CLAIMED_PAGES => {
            registers.claimed_pages = value;
            board.vram.anticipate(registers.claimed_bytes());
        }
        _ => return write_falcon(board, offset, value),
    }
    Ok(())
}

fn ring(board: &mut Board, token: u32) -> Result<(), Finding> {
    // A driver that has not noticed the loss of its channels yet is not at fault.
    if board.ring_channel(token) || board.has_lost_boot {
        return Ok(());
    }
    let text = format!("a doorbell for channel {token:#x}, which is not open");
    Err(Finding { kind: &records::BAD_DOORBELL, excuse: Spread::Driver, text })
}

fn write_falcon(board: &mut Board, offset: u64, value: u32) -> Result<(), Finding> {
    let (now, was_active) = (board.now, board.registers.gsp.riscv_is_active);
    let Some((target, register)) = board.registers.falcon(offset) else {
        return Err(miss(board, "a write to", REGISTER_BAR, offset, 4));
    };
    if register == falcon::CPUCTL && value & falcon::START != 0 && !target.can_start(now) {
        let text = "a falcon is started before its reset has ended".into();
        return Err(Finding { kind: &records::BAD_BOOT, excuse: Spread::Driver, text });
    }
    if !target.write(now, register, value) {
        return Err(miss(board, "a write to", REGISTER_BAR, offset, 4));
    }
    if was_active && !board.registers.gsp.riscv_is_active {
        board.stop_gsp();
    }
    Ok(())
}

fn sensors(board: &mut Board) -> Sensors {
    let Board { now, ref governor, ref engines, .. } = *board;
    let meter = board.pacing.as_ref().map(|pacing| pacing.meter);
    governor.sample(now);
    let milli = |value: f64| ((value * 1e3).round() as u32).into();
    let is_idle =
        engines.busy() == 0 && engines.last_work.is_none_or(|time| now >= time + IDLE_DELAY);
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
        milliwatts: milli(meter.map_or(governor.watts, |it| it.after(now, governor.watts).watts)),
        power_limit_milliwatts: milli(governor.power_limit()),
        supply_milliwatts: milli(
            governor.surroundings.supply_watts.unwrap_or(board.config.max_power_limit),
        ),
        clock_mhz: (clocks.core_mhz as u16).into(),
        memory_clock_mhz: (clocks.memory_mhz as u16).into(),
        fan_percent: ((governor.course.fan * 100.0).round() as u16).into(),
        throttle: throttle.bits().into(),
        alarms: alarms.bits().into(),
        busy: engines.busy().into(),
        utilization_percent: engines.compute_use.percent(now).into(),
        copy_utilization_percent: engines.copy_use.percent(now).into(),
        ecc_errors: u32::from(board.faults.fires(Fault::EccError)).into(),
        tenant_bytes: board.faults.tenant_bytes.into(),
        oldest_kernel_micros: (now - kernel_start).as_nanos().div_ceil(1000).into(),
        oldest_kernel_channel: kernel_channel.into(),
        reserved: 0.into(),
        progress: engines.progress.map(Into::into),
    }
}

/// Fills `data` from `source` at `offset`, and with zeros past its end.
fn copy_from(source: &[u8], offset: u64, data: &mut [u8]) {
    let source = source.get(offset as usize..).unwrap_or_default();
    let (covered, rest) = data.split_at_mut(source.len().min(data.len()));
    covered.copy_from_slice(&source[..covered.len()]);
    rest.fill(0);
}
