//! The commands of [`rpc::Control`](super::rpc::Control), and their parameters.
//!
//! A command that returns something is sent with room for it, and comes back filled in.

use zerocopy::little_endian::{U32, U64};

use super::wire;

/// The high half of a command is the class of the object that takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::FromRepr)]
#[repr(u32)]
pub enum Command {
    PromoteContext = 0x2080_012b,
    /// (index, value) pairs of u32: see [`graphics_info`].
    GraphicsInfo = 0x2080_0a2a,
    /// (size, alignment) pairs of u32.
    ContextBufferInfo = 0x2080_0a32,
    FlushBus = 0x2080_0a70,
    DeviceInfoTable = 0x2080_1112,
    PerformanceBoost = 0x2080_200a,
    /// Invented: returns [`Properties`].
    GetProperties = 0x2080_ff00,
    /// Invented: takes [`Limits`], which hold until a reset.
    SetLimits = 0x2080_ff01,
    /// Returns [`SmErrorStates`].
    ReadSmErrors = 0x83de_030c,
    /// Returns [`MmuFaults`].
    ReadMmuFaults = 0x83de_0328,
    CopyReservedPdes = 0x90f1_0106,
    ScheduleGroup = 0xa06c_0101,
    /// Returns the u32 to write to the doorbell, by which events also name the channel.
    WorkSubmitToken = 0xc36f_0108,
}

/// Indexes in the reply to [`Command::GraphicsInfo`].
pub mod graphics_info {
    pub const SM_VERSION: usize = 12;
    pub const WARPS_PER_SM: usize = 13;
    pub const GPCS: usize = 20;
    pub const TPCS_PER_GPC: usize = 23;
    pub const SMS_PER_TPC: usize = 32;
}

wire! {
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
