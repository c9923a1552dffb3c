//! RPC functions and their bodies, at driver version 570.144.
//!
//! A reply echoes its command's body, with any results filled in.

use strum::{Display, FromRepr};
use zerocopy::little_endian::{U32, U64};

use super::wire;

/// What a message asks or tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, FromRepr)]
#[repr(u32)]
pub enum Function {
    /// The driver's version. Any body.
    SetGuestSystemInfo = 0x01,
    /// [`Free`].
    Free = 0x0a,
    /// Frees every object. The GSP replies and then serves nothing until it is booted again.
    Unload = 0x2f,
    /// [`SetPageDirectory`].
    SetPageDirectory = 0x36,
    /// Returns [`StaticInfo`](super::info::StaticInfo).
    GetStaticInfo = 0x41,
    /// [`UpdateBarPde`].
    UpdateBarPde = 0x46,
    /// More of the body of the message before it, which was as long as one can be.
    ContinuationRecord = 0x47,
    /// Any body. No reply.
    SetSystemInfo = 0x48,
    /// Any body. No reply.
    SetRegistry = 0x49,
    /// [`Control`], then the command's parameters.
    Control = 0x4c,
    /// [`Alloc`], then the class's parameters.
    Alloc = 0x67,
    /// Event: the GSP has started.
    InitDone = 0x1001,
    /// Event: [`ChannelFault`](super::fault::ChannelFault).
    ChannelFault = 0x1004,
    /// Event: [`ErrorLog`](super::fault::ErrorLog).
    ErrorLog = 0x1006,
}

/// NV_STATUS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, FromRepr)]
#[repr(u32)]
pub enum Status {
    Ok = 0,
    DuplicateHandle = 0x19,
    InsufficientResources = 0x1a,
    InvalidArgument = 0x1f,
    InvalidClass = 0x22,
    InvalidHandle = 0x33,
    InvalidParent = 0x36,
    InvalidParameters = 0x3a,
    NotSupported = 0x56,
}

/// A kind of object. Only `Channel` needs parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, FromRepr)]
#[repr(u32)]
pub enum Class {
    /// A client. Its handle is [`Alloc::client`].
    Root = 0,
    VirtualMemory = 0x70,
    /// NV01_EVENT_KERNEL_CALLBACK_EX. It never fires.
    Event = 0x7e,
    /// It has an address space of its own, for channels that name none.
    Device = 0x80,
    Subdevice = 0x2080,
    /// It has no ports.
    I2c = 0x402c,
    Debugger = 0x83de,
    TwoD = 0x902d,
    /// Its parameters start with the handle of a `VaSpace`.
    ContextShare = 0x9067,
    /// If its parameters start with [`DEVICE_VA_SPACE`], it only names the device's.
    VaSpace = 0x90f1,
    /// [`GroupParameters`].
    ChannelGroup = 0xa06c,
    VoltaChannel = 0xc36f,
    /// [`ChannelParameters`].
    Channel = 0xc56f,
    /// It can be allocated, as drivers do to prepare a context, but has no methods.
    Ampere3d = 0xc797,
    Copy = 0xc7b5,
    AmpereCompute = 0xc7c0,
    Ada3d = 0xc997,
    AdaCompute = 0xc9c0,
}

/// NV_VASPACE_ALLOCATION_INDEX_GPU_DEVICE.
pub const DEVICE_VA_SPACE: u32 = 3;
/// How many channels can exist at once.
pub const MAX_CHANNELS: u32 = 512;

wire! {
    /// rpc_gsp_rm_alloc_v. The driver chooses handles, which are unique within a client.
    pub struct Alloc {
        pub client: U32,
        pub parent: U32,
        pub object: U32,
        pub class: U32,
        pub status: U32,
        pub parameter_bytes: U32,
        pub flags: U32,
        pub reserved: U32,
    }

    /// rpc_free_v. Everything under the object goes with it, as do an address space's channels.
    pub struct Free {
        pub client: U32,
        pub parent: U32,
        pub object: U32,
        pub status: U32,
    }

    /// rpc_gsp_rm_control_v.
    pub struct Control {
        pub client: U32,
        pub object: U32,
        /// A [`control::Command`](super::control::Command).
        pub command: U32,
        pub status: U32,
        pub parameter_bytes: U32,
        pub flags: U32,
    }

    /// rpc_set_page_directory_v.
    pub struct SetPageDirectory {
        pub client: U32,
        pub device: U32,
        pub pasid: U64,
        /// The VRAM address of the top table.
        pub root: U64,
        pub entry_count: U32,
        pub flags: U32,
        pub va_space: U32,
        pub unused: [U32; 3],
    }

    /// rpc_update_bar_pde_v: sets the first entry of a BAR's top table.
    pub struct UpdateBarPde {
        /// 0 for BAR1, 1 for the instance BAR.
        pub bar: U32,
        pub padding: U32,
        pub entry: U64,
        pub level_shift: U64,
    }

    /// The start of NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS. Its channels inherit these.
    pub struct GroupParameters {
        pub error_notifiers: [U32; 2],
        pub va_space: U32,
        pub engine_type: U32,
    }

    /// NV_MEMORY_DESC_PARAMS.
    pub struct MemoryDescriptor {
        pub base: U64,
        pub bytes: U64,
        /// [`Self::HOST`] or [`Self::VRAM`].
        pub address_space: U32,
        pub cache_attribute: U32,
    }

    /// NV_CHANNEL_ALLOC_PARAMS.
    pub struct ChannelParameters {
        pub error_notifier: U32,
        pub buffer: U32,
        /// The virtual address of the GPFIFO ring.
        pub ring_address: U64,
        /// A power of two.
        pub ring_entries: U32,
        pub flags: U32,
        /// Names the address space, if `va_space` is 0.
        pub context_share: U32,
        pub va_space: U32,
        pub unused: [u8; 96],
        /// Of a [`HostEngine`](super::engine::HostEngine), or 0 for its group's.
        pub engine_type: U32,
        pub unused_middle: [u8; 36],
        pub userd: MemoryDescriptor,
        pub unused_tail: [u8; 176],
    }
}

impl ChannelParameters {
    /// In `flags`: the driver has chosen the channel's id, which is 8 times 20:12, plus 10:8.
    pub const ID_IS_FIXED: u32 = 1 << 21;

    /// The channel's id, unless that is left to the GSP.
    pub fn id(&self) -> Option<u32> {
        let flags = self.flags.get();
        (flags & Self::ID_IS_FIXED != 0).then_some((flags >> 12 & 0x1ff) << 3 | flags >> 8 & 7)
    }
}

impl MemoryDescriptor {
    /// `base` is a bus address.
    pub const HOST: u32 = 1;
    /// `base` is a VRAM address.
    pub const VRAM: u32 = 2;
}
