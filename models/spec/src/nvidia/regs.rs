//! The BARs, and the 32-bit registers of BAR0 outside the falcons.

use std::ops::Range;

use bitflags::bitflags;

/// The BAR that holds the registers.
pub const REGISTER_BAR: u8 = 0;
/// Its size.
pub const REGISTER_BAR_BYTES: u64 = 16 << 20;
/// The BAR whose offsets are VRAM addresses. [`PRAMIN`] reaches what lies beyond its end.
pub const VRAM_BAR: u8 = 1;
/// The BAR for instance memory, which only firmware uses.
pub const INSTANCE_BAR: u8 = 3;
/// Its size.
pub const INSTANCE_BAR_BYTES: u64 = 32 << 20;

/// NV_PMC_BOOT_0: the chip's identity. Never all ones.
pub const BOOT_0: u64 = 0x0;
/// NV_PMC_BOOT_42: the [`Architecture`] in 29:24, the implementation in 23:20 and the revision in 19:12.
pub const BOOT_42: u64 = 0xa00;
/// NV_PBUS_BAR0_WINDOW: the VRAM address that [`PRAMIN`] shows, shifted right by 16.
pub const BAR0_WINDOW: u64 = 0x1700;
/// NV_PBUS_BAR1_BLOCK: 0 selects physical addressing, the only mode that is modelled.
pub const BAR1_BLOCK: u64 = 0x1704;
/// NV_PTIMER_TIME_0: the low half of the nanosecond clock that timestamps come from.
pub const TIME_LOW: u64 = 0x9400;
/// NV_PTIMER_TIME_1: its high half.
pub const TIME_HIGH: u64 = 0x9410;
/// NV_PGSP_QUEUE_HEAD(0): any write tells the GSP to look at the command queue.
pub const RPC_DOORBELL: u64 = 0x11_0c00;
/// Bit 0 is set once [`BOOT_PROGRESS`] may be read.
pub const BOOT_PROGRESS_MASK: u64 = 0x11_8128;
/// NV_PGC6_AON_SECURE_SCRATCH_GROUP_05: how far the card's own start-up has come since a reset.
pub const BOOT_PROGRESS: u64 = 0x11_8234;
/// The value of [`BOOT_PROGRESS`] from which a driver may go on.
pub const BOOT_COMPLETE: u32 = 0xff;
/// NV_PGC6_AON_SECURE_SCRATCH_GROUP_42: the size of VRAM in MiB.
pub const VRAM_MIB: u64 = 0x11_83a4;
/// NV_PFB_PRI_MMU_WPR2_ADDR_HI: zero until FWSEC has run, and again after a reset.
pub const WPR2_HIGH: u64 = 0x1f_a828;
/// NV_PROM: the VBIOS.
pub const ROM: Range<u64> = 0x30_0000..0x40_0000;
/// NV_PRAMIN: a window onto VRAM, placed by [`BAR0_WINDOW`].
pub const PRAMIN: Range<u64> = 0x70_0000..0x80_0000;
/// CPU_INTR_LEAF(0): the [`Interrupts`] that have happened. Writing 1 clears a bit.
pub const INTERRUPT_STATUS: u64 = 0xb8_1000;
/// CPU_INTR_LEAF_EN_SET(0): writing 1 enables an interrupt. Reads give the enabled ones.
pub const INTERRUPT_ENABLE: u64 = 0xb8_1200;
/// CPU_INTR_LEAF_EN_CLEAR(0): writing 1 disables an interrupt.
pub const INTERRUPT_DISABLE: u64 = 0xb8_1400;
/// Writing [`INVALIDATE_ALL`] empties every TLB at once. Until then, changed entries may be stale.
pub const MMU_INVALIDATE: u64 = 0xb8_30b0;
/// Trigger, all addresses, all address spaces.
pub const INVALIDATE_ALL: u32 = 1 << 31 | 0b11;
/// NV_VIRTUAL_FUNCTION_DOORBELL: takes a channel's work submit token.
pub const DOORBELL: u64 = 0xbb_0090;
/// Invented: the [`Sensors`](super::sensors::Sensors), which one read can fetch whole.
pub const SENSORS: u64 = 0xe0_0000;
/// Invented: the driver keeps here how many 4 KiB pages of VRAM it has given out or set aside.
/// Other tenants take only from the rest.
pub const VRAM_CLAIMED_PAGES: u64 = 0xe0_0100;
/// Invented: the per cent of the last sample period in which VRAM was being read or written.
pub const VRAM_UTILIZATION: u64 = 0xe0_0104;

bitflags! {
    /// The assignment of bits is invented. Each enabled event sends an MSI, behind the writes that
    /// it announces, whether or not its status bit was still set.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Interrupts: u32 {
        /// A channel asked for an interrupt.
        const NON_STALL = 1 << 0;
        /// The GSP put a message in the status queue.
        const GSP = 1 << 1;
        /// The die passed the slowdown temperature, or the supply alarm went off.
        const ALARM = 1 << 2;
    }
}

/// A GPU generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
pub enum Architecture {
    /// Compute capability 8.6.
    Ampere = 0x17,
    /// Compute capability 8.9.
    Ada = 0x19,
}

impl Architecture {
    /// Reads [`BOOT_42`].
    pub fn from_boot_42(value: u32) -> Option<Self> {
        Self::from_repr(value >> 24 & 0x3f)
    }

    /// The major and minor compute capability.
    pub const fn capability(self) -> (u32, u32) {
        match self {
            Self::Ampere => (8, 6),
            Self::Ada => (8, 9),
        }
    }
}
