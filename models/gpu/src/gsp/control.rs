//! Control commands.

use egpusim_sim::Time;
use egpusim_spec::nvidia::control::*;
use egpusim_spec::nvidia::fault::FaultKind;
use egpusim_spec::nvidia::fifo::CHANNEL_IDS;
use egpusim_spec::nvidia::rpc::{Control, Status};
use egpusim_spec::nvidia::text_field;
use zerocopy::little_endian::U32;
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::acknowledged::ACKNOWLEDGED;
use super::objects::parse;
use super::{Refusal, info, set_root};
use crate::board::Board;
use crate::exception::Exception;
use crate::power::IDLE_CLOCKS;

/// The size and alignment given for every graphics context buffer. None is ever used.
const CONTEXT_BUFFER_BYTES: u32 = 0x1000;
/// Guessed, as are the next two. No fault is ever put in any of these buffers.
const METHOD_BUFFER_BYTES: u32 = 0x5000;
const REPLAYABLE_FAULT_BUFFER_BYTES: u32 = 0x2_0000;
const NON_REPLAYABLE_FAULT_BUFFER_BYTES: u32 = 0x2_0000;

pub(super) fn execute(board: &mut Board, body: &mut [u8]) -> Result<(), Refusal> {
    let (Control { client, object: handle, command, .. }, _) = parse(body)?;
    let parameters = &mut body[size_of::<Control>()..];
    let object = board.gsp.objects.get(client, handle)?;
    let Some(command) = Command::from_repr(command.get()) else {
        if ACKNOWLEDGED.iter().any(|&(number, _)| command == number) {
            return Ok(());
        }
        let what = format!("control command {:#010x}", command.get());
        return Err(Refusal::Unsupported(Status::NotSupported, what));
    };
    let or_device = |va_space: U32| if va_space == 0 { handle } else { va_space };
    match command {
        Command::SetPageDirectory => {
            let (PageDirectory { root, va_space, .. }, _) = parse(parameters)?;
            set_root(board, client, or_device(va_space), Some(root.get()))
        }
        Command::UnsetPageDirectory => {
            set_root(board, client, or_device(parse(parameters)?.0), None)
        }
        Command::CopyReservedPdes => {
            let (ReservedPdes { root, .. }, _) = parse(parameters)?;
            set_root(board, client, handle, Some(root.get()))
        }
        Command::FlushBus => {
            board.land_writes(Time::NEVER);
            Ok(())
        }
        Command::NvlinkInfo => Err(Refusal::Declined(Status::NotSupported)),
        Command::ContextBufferInfo => {
            parameters.as_chunks_mut().0.fill(CONTEXT_BUFFER_BYTES.to_le_bytes());
            Ok(())
        }
        Command::MethodBufferSize => answer(parameters, &U32::new(METHOD_BUFFER_BYTES)),
        Command::FaultBufferSizes => {
            let sizes = [REPLAYABLE_FAULT_BUFFER_BYTES, 0, NON_REPLAYABLE_FAULT_BUFFER_BYTES, 0];
            answer(parameters, &sizes.map(U32::new))
        }
        Command::ChannelCount => answer(parameters, &[parse(parameters)?.0, U32::new(CHANNEL_IDS)]),
        Command::GpcMask => answer(parameters, &info::floorsweeping(board).gpc_mask),
        Command::TpcMask => {
            let (gpc, masks) = (parse::<U32>(parameters)?.0, info::floorsweeping(board).tpc_masks);
            let mask = *masks.get(gpc.get() as usize).ok_or(Status::InvalidArgument)?;
            answer(parameters, &[gpc, mask])
        }
        Command::Floorsweeping => answer(parameters, &info::floorsweeping(board)),
        Command::GraphicsInfo => answer(parameters, &info::graphics(board)),
        Command::MemorySystem => answer(parameters, &info::memory_system(&board.config)),
        Command::ChipInfo => answer(parameters, &info::chip(&board.config)),
        Command::Devices => answer(parameters, &info::devices()[..]),
        Command::FifoEngines => answer(parameters, &info::fifo_engines()[..]),
        Command::InterruptTable => answer(parameters, &info::interrupt_table()),
        Command::BarInfo => answer(parameters, &info::bars(board)[..]),
        Command::EgpuBridgeInfo => {
            answer(parameters, &info::bridge(&board.config, parse(parameters)?.0))
        }
        Command::GetProperties => answer(parameters, &properties(board)),
        Command::SetLimits => set_limits(board, parse(parameters)?.0),
        Command::WorkSubmitToken => {
            answer(parameters, &U32::new(object.token.ok_or(Status::InvalidHandle)?))
        }
        Command::ReadSmErrors => {
            let (states, _) = parse(parameters)?;
            answer(parameters, &sm_errors(states, board.channels.last_exception.as_ref()))
        }
        Command::ReadMmuFaults => {
            answer(parameters, &mmu_faults(board.channels.last_exception.as_ref()))
        }
    }
}

fn properties(board: &Board) -> Properties {
    let config = &board.config;
    let whole = |value: f64| U32::new(value.round() as u32);
    Properties {
        name: text_field(config.name()),
        uuid: board.uuid,
        sm_count: whole(config.sm_count),
        l2_bytes: whole(config.l2_cache),
        memory_bus_bits: whole(config.memory_bus_bits),
        idle_clock_mhz: IDLE_CLOCKS.core_mhz.into(),
        base_clock_mhz: whole(config.base_clock / 1e6),
        boost_clock_mhz: whole(config.boost_clock / 1e6),
        max_clock_mhz: whole(config.max_clock.max(config.boost_clock) / 1e6),
        idle_memory_clock_mhz: IDLE_CLOCKS.memory_mhz.into(),
        memory_clock_mhz: whole(config.memory_clock / 1e6),
        min_power_limit_milliwatts: whole(config.min_power_limit.min(config.power_limit) * 1e3),
        default_power_limit_milliwatts: whole(config.power_limit * 1e3),
        max_power_limit_milliwatts: whole(config.max_power_limit.max(config.power_limit) * 1e3),
        target_celsius: whole(config.target_temperature),
        slowdown_celsius: whole(config.slowdown_temperature),
        shutdown_celsius: whole(config.shutdown_temperature),
    }
}

fn set_limits(board: &mut Board, limits: Limits) -> Result<(), Refusal> {
    let card = properties(board);
    let ranges = [
        (limits.clock_mhz, card.idle_clock_mhz..=card.max_clock_mhz),
        (limits.memory_clock_mhz, card.idle_memory_clock_mhz..=card.memory_clock_mhz),
        (
            limits.power_milliwatts,
            card.min_power_limit_milliwatts..=card.max_power_limit_milliwatts,
        ),
        (limits.fan_percent, U32::new(1)..=U32::new(100)),
    ];
    if ranges.iter().any(|(value, range)| *value != 0 && !range.contains(value)) {
        // Drivers pass on what their users ask for.
        return Err(Refusal::Declined(Status::InvalidArgument));
    }
    board.governor.limits = limits;
    board.govern();
    Ok(())
}

fn answer<T>(parameters: &mut [u8], value: &T) -> Result<(), Refusal>
where
    T: IntoBytes + Immutable + ?Sized,
{
    value.write_to_prefix(parameters).map_err(|_| Status::InvalidParameters.into())
}

/// A kernel's exception is put down to SM 0, under NVIDIA's warp error codes.
fn sm_errors(mut states: SmErrorStates, fault: Option<&Exception>) -> SmErrorStates {
    states.has_mmu_fault = u32::from(fault.is_some_and(|fault| fault.refusal.is_some())).into();
    states.states[0].warp_error.set(match fault.map(|fault| fault.kind) {
        Some(FaultKind::StackOverflow) => 0x01,
        Some(FaultKind::IllegalInstruction | FaultKind::BadProgram) => 0x09,
        Some(FaultKind::OutOfRange) => 0x0e,
        Some(FaultKind::Misaligned) => 0x0f,
        _ => 0,
    });
    // The global error's bit for a breakpoint.
    let trapped =
        fault.is_some_and(|fault| matches!(fault.kind, FaultKind::Trap | FaultKind::Assert));
    states.states[0].global_error.set(u32::from(trapped) << 4);
    states
}

fn mmu_faults(fault: Option<&Exception>) -> MmuFaults {
    let mut faults = MmuFaults::new_zeroed();
    if let Some(refusal) = fault.and_then(|fault| fault.refusal) {
        faults.count.set(1);
        faults.faults[0] = MmuFaultInfo {
            address: refusal.address.into(),
            fault_type: (refusal.cause as u32).into(),
            access_type: u32::from(refusal.write).into(),
        };
    }
    faults
}
