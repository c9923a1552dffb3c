//! How the GSP reports faults.
//!
//! A fault stops every channel of one group for good, and no other. The GSP sends one
//! [`ErrorLog`], and then one [`ChannelFault`], which says all that the log does. The driver frees
//! the channels and may make new ones.

use strum::{Display, FromRepr};
use zerocopy::little_endian::{U16, U32};

use super::wire;

/// NVIDIA's error numbers, as in a kernel log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromRepr)]
#[repr(u32)]
pub enum Xid {
    EngineException = 13,
    MmuFault = 31,
    Pushbuffer = 32,
    Ecc = 48,
    /// Noticed by the driver, never sent.
    OffBus = 79,
    /// Noticed by the driver, never sent.
    GspTimeout = 119,
}

/// Invented: the cause of a fault, finer than its [`Xid`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, FromRepr)]
#[strum(serialize_all = "kebab-case")]
#[repr(u32)]
pub enum FaultKind {
    /// The MMU refused an address. If the driver has it mapped, the MMU itself is broken.
    Unmapped = 1,
    /// A kernel left its shared, local or constant memory.
    OutOfRange,
    Misaligned,
    IllegalInstruction,
    /// A kernel executed `trap`.
    Trap,
    /// A kernel's `assert` failed.
    Assert,
    StackOverflow,
    /// A kernel's threads wait for each other for ever.
    Deadlock,
    /// The program is not PTX that can run.
    BadProgram,
    /// A QMD asks for a shape or resources that the GPU does not have.
    BadLaunch,
    /// A GPFIFO entry or a method makes no sense. From a sound driver, it was damaged on the way.
    BadCommand,
    /// A transfer to or from host memory failed on the bus.
    Bus,
    /// VRAM has an uncorrectable error.
    Ecc,
    /// A read of host memory was never answered.
    BusTimeout,
}

impl FaultKind {
    /// The number that it is reported under.
    pub const fn xid(self) -> Xid {
        match self {
            Self::Unmapped => Xid::MmuFault,
            Self::BadCommand | Self::Bus | Self::BusTimeout => Xid::Pushbuffer,
            Self::Ecc => Xid::Ecc,
            _ => Xid::EngineException,
        }
    }
}

wire! {
    /// rpc_os_error_log_v.
    pub struct ErrorLog {
        pub xid: U32,
        pub runlist: U32,
        /// The channel's id.
        pub channel: U32,
        /// Padded with NULs.
        pub text: [u8; 256],
        /// preemptiveRemovalPreviousXid. No channel is removed ahead of a fault here, so it is 0.
        pub previous_xid: U32,
    }

    /// rpc_rc_triggered_v. The journal's content, from `kind` on, is invented. A sentence in
    /// UTF-8 follows, to the end of the body.
    pub struct ChannelFault {
        /// The [`engine_type`](super::engine::HostEngine::engine_type) of the channel's engine.
        pub engine: U32,
        /// The channel's id.
        pub channel: U32,
        pub function_id: U32,
        pub level: U32,
        pub xid: U32,
        pub scope: U32,
        pub partition: [U16; 2],
        /// For [`FaultKind::Unmapped`], the low and high halves of the virtual address.
        pub address: [U32; 2],
        /// For [`FaultKind::Unmapped`], an [`mmu::FaultType`](super::mmu::FaultType).
        pub mmu_fault_type: U32,
        pub needs_callback: U32,
        pub journal_bytes: U32,
        /// A [`FaultKind`].
        pub kind: U32,
    }
}

impl ChannelFault {
    /// The address that the MMU refused.
    pub fn address(&self) -> u64 {
        u64::from(self.address[1].get()) << 32 | u64::from(self.address[0].get())
    }
}
