//! The tables in which the GSP describes the card.
//!
//! Numbers that only name things, such as fault ids and register bases, are guessed.

use std::ops::Range;

use egpusim_spec::nvidia::control::graphics_info;
use egpusim_spec::nvidia::engine::{ENGINES, GSP_VECTOR, HostEngine, NO_VECTOR};
use egpusim_spec::nvidia::info::*;
use egpusim_spec::nvidia::mmu::TABLE_BYTES;
use egpusim_spec::nvidia::regs::{INSTANCE_BAR, REGISTER_BAR, VRAM_BAR};
use egpusim_spec::nvidia::{VENDOR_ID, text_field};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromZeros, IntoBytes};

use crate::Config;
use crate::board::Board;

const SMS_PER_TPC: u32 = 2;
const TPCS_PER_GPC: u32 = 6;
const SUBCONTEXTS: u32 = 64;
/// NV2080_CTRL_FB_INFO_RAM_TYPE_GDDR6X.
const RAM_TYPE: u32 = 0x12;
const COMPRESSION_PAGE_SHIFT: u32 = 16;
/// The client, device and subdevice that the GSP provides. No driver picks these for its own.
const HANDLES: [u32; 3] = [0xc200_0005, 0xabcd_0080, 0xabcd_2080];
const THUNDERBOLT_3: u8 = 3;

/// MC_ENGINE_IDX.
mod unit {
    pub const TIMER: u32 = 1;
    pub const COPY0: u32 = 15;
    pub const GSP: u32 = 50;
    pub const REPLAYABLE_FAULT: u32 = 59;
    pub const ACCESS_COUNTER: u32 = 60;
    pub const NON_REPLAYABLE_FAULT: u32 = 61;
    pub const REPLAYABLE_FAULT_ERROR: u32 = 62;
    pub const NON_REPLAYABLE_FAULT_ERROR: u32 = 63;
    pub const CPU_DOORBELL: u32 = 73;
    pub const GRAPHICS: u32 = 84;
}

/// The ids of engines' classes in NVIDIA's driver.
mod class_id {
    pub const GRAPHICS: u32 = 0xd3_34df;
    pub const COPY: u32 = 0x79_3ceb;
    pub const SOFTWARE: u32 = 0x95_a6f5;
}

/// NV_PTOP_DEVICE_INFO2_DEV_TYPE_ENUM_LCE. Graphics is 0.
const COPY_DEVICE: u32 = 0x13;
/// RM_ENGINE_TYPE_SW, which stands for methods that the driver carries out itself.
const SOFTWARE_ENGINE: u32 = 0x2d;
/// NV2080_ENGINE_TYPE_SW: the same, as clients number it.
const SOFTWARE_ENGINE_BIT: u32 = 0x22;

/// The top tables of BAR1 and of the instance BAR.
pub fn bar_roots(config: &Config) -> [u64; 2] {
    [config.firmware_start(), config.firmware_start() + TABLE_BYTES]
}

pub fn static_info(board: &Board) -> StaticInfo {
    let config = &board.config;
    let engines = ENGINES.iter().map(|engine| 1 << engine.engine_type);
    let mut info = StaticInfo {
        uuid_flags: 2.into(),
        uuid_bytes: (board.uuid.len() as u32).into(),
        uuid: board.uuid,
        engines: (engines.sum::<u64>() | 1 << SOFTWARE_ENGINE_BIT).into(),
        vram_bytes: config.vram_bytes().into(),
        memory_bus_bits: (config.memory_bus_bits as u32).into(),
        ram_type: RAM_TYPE.into(),
        l2_bytes: (config.l2_cache as u32).into(),
        name: text_field(config.name()),
        bar_roots: bar_roots(config).map(U64::new),
        has_split_address_spaces: 1,
        handles: HANDLES.map(U32::new),
        ..FromZeros::new_zeroed()
    };
    let firmware = config.firmware_start();
    let foreign = Some(board.foreign_vram()).filter(|it| !it.is_empty()).unwrap_or(0..0);
    let parts = [
        (0..foreign.start, true),
        (foreign.clone(), false),
        (foreign.end..firmware, true),
        (firmware..config.vram_bytes(), false),
    ];
    let parts = parts.into_iter().filter(|(range, _)| !range.is_empty());
    for (slot, (range, is_usable)) in info.regions.iter_mut().zip(parts) {
        *slot = region(range, is_usable);
        info.region_count += 1;
    }
    info
}

fn region(range: Range<u64>, is_usable: bool) -> VramRegion {
    VramRegion {
        first: range.start.into(),
        last: (range.end - 1).into(),
        reserved_bytes: if is_usable { 0 } else { range.end - range.start }.into(),
        supports_compression: is_usable.into(),
        supports_display: is_usable.into(),
        ..FromZeros::new_zeroed()
    }
}

pub fn memory_system(config: &Config) -> MemorySystem {
    MemorySystem {
        has_raw_comptags: 1,
        l2_bytes: (config.l2_cache as u64).into(),
        has_partitions: 1.into(),
        compression_page_bytes: (1 << COMPRESSION_PAGE_SHIFT).into(),
        compression_page_shift: COMPRESSION_PAGE_SHIFT.into(),
        ram_type: RAM_TYPE.into(),
        // There is one for each 32-bit memory controller.
        l2_caches: (config.memory_bus_bits as u32 / 32).into(),
        slices_per_cache: 4.into(),
        ..FromZeros::new_zeroed()
    }
}

/// The SMs fill one GPC after another.
pub fn floorsweeping(board: &Board) -> Floorsweeping {
    let mut masks = Floorsweeping::new_zeroed();
    let mut left = board.chip.sm_count.div_ceil(SMS_PER_TPC);
    for gpc in 0..masks.tpc_masks.len() {
        let tpcs = left.min(TPCS_PER_GPC);
        left -= tpcs;
        masks.gpc_mask |= u32::from(tpcs > 0) << gpc;
        masks.tpc_masks[gpc].set((1 << tpcs) - 1);
        masks.tpc_counts[gpc].set(tpcs);
    }
    Floorsweeping { physical_gpc_mask: masks.gpc_mask, ..masks }
}

pub fn graphics(board: &Board) -> [[U32; 2]; graphics_info::COUNT] {
    let (major, minor) = board.config.silicon().0.capability();
    std::array::from_fn(|index| {
        let value = match index {
            graphics_info::SM_VERSION => major << 8 | minor,
            graphics_info::WARPS_PER_SM => board.chip.threads_per_sm / 32,
            graphics_info::GPCS => board.chip.sm_count.div_ceil(SMS_PER_TPC * TPCS_PER_GPC),
            graphics_info::TPCS_PER_GPC => TPCS_PER_GPC,
            graphics_info::SMS_PER_TPC => SMS_PER_TPC,
            graphics_info::SUBCONTEXTS => SUBCONTEXTS,
            _ => 0,
        };
        [index as u32, value].map(U32::new)
    })
}

pub fn chip(config: &Config) -> ChipInfo {
    let identity = config.identity();
    let with_vendor = |id: u16| U32::new(u32::from(id) << 16 | u32::from(VENDOR_ID));
    let mut bases = [u32::MAX; 16];
    // Graphics, the timer, the master control and the user's registers.
    bases[1..5].copy_from_slice(&[0x40_0000, 0x9000, 0, 0xbb_0000]);
    ChipInfo {
        pci_id: with_vendor(identity.device_id),
        subsystem_id: with_vendor(identity.subsystem_id),
        revision: u32::from(identity.revision).into(),
        register_bases: bases.map(U32::new),
        ..FromZeros::new_zeroed()
    }
}

fn unit_of(engine: HostEngine) -> u32 {
    engine.copy_index().map_or(unit::GRAPHICS, |index| unit::COPY0 + index)
}

fn fifo_engine(position: usize) -> FifoEngine {
    let (engine, tag) = (ENGINES[position], position as u32);
    let (class, instance, device_type, fault_id, name) = match engine.copy_index() {
        Some(index) => (class_id::COPY, index, COPY_DEVICE, 15 + index, "CE"),
        None => (class_id::GRAPHICS, 0, 0, 64, "GR"),
    };
    let earlier = ENGINES[..position].iter().filter(|other| other.runlist == engine.runlist);
    FifoEngine {
        descriptor: (class << 8 | instance).into(),
        tag: tag.into(),
        engine_type: engine.engine_type.into(),
        runlist: engine.runlist.into(),
        fault_id: fault_id.into(),
        reset_id: tag.into(),
        unit: unit_of(engine).into(),
        device_type: device_type.into(),
        instance: instance.into(),
        runlist_base: (0xc0_0000 + 0x400 * engine.runlist).into(),
        is_host_driven: 1.into(),
        index_in_runlist: (earlier.count() as u32).into(),
        channel_ram_base: (0xc2_0000 + 0x2000 * engine.runlist).into(),
        pbdma_ids: [engine.runlist, 0].map(U32::new),
        pbdma_fault_ids: [32 + engine.runlist, 0].map(U32::new),
        pbdma_count: 1.into(),
        name: text_field(&format!("{name}{instance}")),
        ..FromZeros::new_zeroed()
    }
}

/// NVIDIA's driver takes the last row to be the software engine's.
pub fn fifo_engines() -> Vec<u8> {
    let mut rows = Vec::from_iter((0..ENGINES.len()).map(fifo_engine));
    rows.push(FifoEngine {
        descriptor: (class_id::SOFTWARE << 8).into(),
        tag: (ENGINES.len() as u32).into(),
        engine_type: SOFTWARE_ENGINE.into(),
        is_host_driven: 0.into(),
        name: text_field("SOFTWARE"),
        ..rows[0]
    });
    [[0, rows.len() as u32, 0].map(U32::new).as_bytes(), rows.as_bytes()].concat()
}

pub fn devices() -> Vec<u8> {
    let rows = (0..ENGINES.len()).map(fifo_engine).map(|engine| Device {
        fault_id: engine.fault_id,
        instance: engine.instance,
        device_type: engine.device_type,
        reset_id: engine.reset_id,
        register_base: if engine.device_type == COPY_DEVICE { 0x10_4000 } else { 0x40_0000 }.into(),
        is_engine: 1.into(),
        index_in_runlist: engine.index_in_runlist,
        runlist_base: engine.runlist_base,
        ..FromZeros::new_zeroed()
    });
    [U32::new(ENGINES.len() as u32).as_bytes(), Vec::from_iter(rows).as_bytes()].concat()
}

pub fn interrupt_table() -> InterruptTable {
    // Only the GSP raises its vector. NVIDIA's driver tests its handler with the doorbell's, and
    // wants the others to exist.
    let stalling = [
        (unit::GSP, GSP_VECTOR),
        (unit::CPU_DOORBELL, 129),
        (unit::TIMER, 148),
        (unit::REPLAYABLE_FAULT, 64),
        (unit::ACCESS_COUNTER, 65),
        (unit::REPLAYABLE_FAULT_ERROR, 131),
        (unit::NON_REPLAYABLE_FAULT, 132),
        (unit::NON_REPLAYABLE_FAULT_ERROR, 133),
    ];
    let stalling = stalling.map(|(unit, vector)| (unit, vector, NO_VECTOR));
    let engines = ENGINES.map(|engine| {
        let is_first_of_runlist = engine.only_copies() || engine.copy_index().is_none();
        let vector = if is_first_of_runlist { engine.non_stall_vector() } else { NO_VECTOR };
        (unit_of(engine), NO_VECTOR, vector)
    });
    let mut table = InterruptTable::new_zeroed();
    for (row, (unit, stall, non_stall)) in
        table.rows.iter_mut().zip(stalling.iter().chain(&engines))
    {
        row.unit.set(*unit);
        row.stall_vector.set(*stall);
        row.non_stall_vector.set(*non_stall);
        table.count += 1;
    }
    // None; engines and their notifications; runlists and theirs; UVM's own, and what it shares.
    table.subtrees = [u8::MAX, 3, 0, 3, 0, 1, 2].map(|subtree| [subtree; 2]);
    table
}

pub fn bars(board: &Board) -> Vec<u8> {
    let rows = [REGISTER_BAR, VRAM_BAR, INSTANCE_BAR].map(|bar| {
        let Range { start, end } = board.bars.get(&bar).cloned().unwrap_or_default();
        let bytes = end.wrapping_sub(start);
        BarInfo {
            flags: 0.into(),
            mebibytes: ((bytes >> 20) as u32).into(),
            bytes: bytes.into(),
            address: start.into(),
        }
    });
    [U64::new(rows.len() as u64).as_bytes(), rows.as_bytes()].concat()
}

pub fn bridge(config: &Config, question: BridgeInfo) -> BridgeInfo {
    let is_egpu = u8::from(config.egpu_bridge != 0.0);
    BridgeInfo { is_egpu, bus_type: is_egpu * THUNDERBOLT_3, ..question }
}
