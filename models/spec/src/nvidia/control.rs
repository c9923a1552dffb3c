//! The commands of [`rpc::Control`](super::rpc::Control), and their parameters.
//!
//! A command that returns something is sent with room for it, and comes back filled in.

use zerocopy::little_endian::{U32, U64};

use super::wire;

/// The high half of a command is the class of the object that takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::FromRepr)]
#[repr(u32)]
pub enum Command {
    /// Takes a [`PageDirectory`].
    SetPageDirectory = 0x0080_1813,
    /// Takes the handle of an address space, which is left with no tables.
    UnsetPageDirectory = 0x0080_1814,
    /// Returns a u32 with a bit for each GPC.
    GpcMask = 0x2080_0137,
    /// Takes a GPC's number, and returns after it a u32 with a bit for each of its TPCs.
    TpcMask = 0x2080_0138,
    /// Returns [`MemorySystem`](super::info::MemorySystem).
    MemorySystem = 0x2080_0a1c,
    /// Returns [`Floorsweeping`](super::info::Floorsweeping).
    Floorsweeping = 0x2080_0a26,
    /// (index, value) pairs of u32: see [`graphics_info`].
    GraphicsInfo = 0x2080_0a2a,
    /// (size, alignment) pairs of u32.
    ContextBufferInfo = 0x2080_0a32,
    /// Returns [`ChipInfo`](super::info::ChipInfo).
    ChipInfo = 0x2080_0a36,
    /// Returns a u32 count, then a [`Device`](super::info::Device) for each engine.
    Devices = 0x2080_0a40,
    /// [`BridgeInfo`](super::info::BridgeInfo).
    EgpuBridgeInfo = 0x2080_0a55,
    /// Returns the sizes of the two fault buffers and of their shadows, as four u32.
    FaultBufferSizes = 0x2080_0a59,
    /// Returns [`InterruptTable`](super::info::InterruptTable).
    InterruptTable = 0x2080_0a5c,
    /// Takes a runlist's number, and returns after it how many channel ids that has.
    ChannelCount = 0x2080_0a61,
    /// Lands the writes that are on their way to VRAM.
    FlushBus = 0x2080_0a70,
    /// Refused, for there is no NVLink.
    NvlinkInfo = 0x2080_0a87,
    /// Returns three u32, the second a count, then a [`FifoEngine`](super::info::FifoEngine) each.
    FifoEngines = 0x2080_1112,
    /// Returns a u64 count, then a [`BarInfo`](super::info::BarInfo) for each BAR.
    BarInfo = 0x2080_1803,
    /// Returns the u32 size of the buffer that each channel needs for a copy engine's faults.
    MethodBufferSize = 0x2080_2a08,
    /// Invented: returns [`Properties`].
    GetProperties = 0x2080_ff00,
    /// Invented: takes [`Limits`], which hold until a reset.
    SetLimits = 0x2080_ff01,
    /// Returns [`SmErrorStates`].
    ReadSmErrors = 0x83de_030c,
    /// Returns [`MmuFaults`].
    ReadMmuFaults = 0x83de_0328,
    /// Takes [`ReservedPdes`].
    CopyReservedPdes = 0x90f1_0106,
    /// Returns the u32 to write to the doorbell: see [`fifo::token`](super::fifo::token).
    WorkSubmitToken = 0xc36f_0108,
}

/// Indexes in the reply to [`Command::GraphicsInfo`].
pub mod graphics_info {
    pub const SM_VERSION: usize = 12;
    pub const WARPS_PER_SM: usize = 13;
    pub const GPCS: usize = 20;
    pub const TPCS_PER_GPC: usize = 23;
    pub const SMS_PER_TPC: usize = 32;
    pub const SUBCONTEXTS: usize = 44;
    /// How many there are.
    pub const COUNT: usize = 58;
}

wire! {
    /// The start of NV0080_CTRL_DMA_SET_PAGE_DIRECTORY_PARAMS.
    pub struct PageDirectory {
        /// The VRAM address of the top table.
        pub root: U64,
        pub entry_count: U32,
        pub flags: U32,
        /// 0 for the device's own.
        pub va_space: U32,
    }

    /// The start of NV90F1_CTRL_VASPACE_COPY_SERVER_RESERVED_PDES_PARAMS: the tables on the way to
    /// a range that the driver leaves to the GSP, from the top one down.
    pub struct ReservedPdes {
        pub unused: [U64; 4],
        pub level_count: U32,
        pub padding: U32,
        pub root: U64,
    }

    /// Invented: what does not change about a card.
    pub struct Properties {
        /// Padded with NULs.
        pub name: [u8; 64],
        pub uuid: [u8; 16],
        pub sm_count: U32,
        pub l2_bytes: U32,
        pub memory_bus_bits: U32,
        pub idle_clock_mhz: U32,
        pub base_clock_mhz: U32,
        pub boost_clock_mhz: U32,
        pub max_clock_mhz: U32,
        pub idle_memory_clock_mhz: U32,
        pub memory_clock_mhz: U32,
        pub min_power_limit_milliwatts: U32,
        pub default_power_limit_milliwatts: U32,
        pub max_power_limit_milliwatts: U32,
        pub target_celsius: U32,
        pub slowdown_celsius: U32,
        pub shutdown_celsius: U32,
    }

    /// Invented. Zero leaves a value to the card. One outside the card's range is refused.
    pub struct Limits {
        /// The core clock under load, from the idle clock to the highest.
        pub clock_mhz: U32,
        pub memory_clock_mhz: U32,
        pub power_milliwatts: U32,
        /// From 1 to 100.
        pub fan_percent: U32,
    }

    /// NV83DE_SM_ERROR_STATE_REGISTERS.
    pub struct SmErrorState {
        pub global_error: U32,
        pub warp_error: U32,
        pub unused: [U32; 10],
    }

    /// NV83DE_CTRL_DEBUG_READ_ALL_SM_ERROR_STATES_PARAMS.
    pub struct SmErrorStates {
        pub channel: U32,
        pub sm_count: U32,
        pub states: [SmErrorState; 100],
        pub unused: U32,
        pub has_mmu_fault: U32,
        pub unused_tail: [U32; 2],
    }

    /// NV83DE_CTRL_DEBUG_READ_MMU_FAULT_INFO_ENTRY.
    pub struct MmuFaultInfo {
        pub address: U64,
        /// An [`mmu::FaultType`](super::mmu::FaultType).
        pub fault_type: U32,
        /// 0 for a read, 1 for a write.
        pub access_type: U32,
    }

    /// NV83DE_CTRL_DEBUG_READ_MMU_FAULT_INFO_PARAMS.
    pub struct MmuFaults {
        pub faults: [MmuFaultInfo; 4],
        pub count: U32,
        pub padding: U32,
    }
}
