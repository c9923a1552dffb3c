//! The BARs, and the 32-bit registers of BAR0 outside the falcons.

use std::ops::Range;

use bitflags::bitflags;

/// The BAR that holds the registers.
pub const REGISTER_BAR: u8 = 0;
/// Its size.
pub const REGISTER_BAR_BYTES: u64 = 16 << 20;
/// The BAR that shows VRAM, as [`BAR1_BLOCK`] says. [`PRAMIN`] reaches what lies beyond its end.
pub const VRAM_BAR: u8 = 1;
/// The BAR for instance memory and page tables. NVIDIA calls it BAR2.
pub const INSTANCE_BAR: u8 = 3;
/// Its size.
pub const INSTANCE_BAR_BYTES: u64 = 32 << 20;

/// NV_PMC_BOOT_0: the chip's identity. Never all ones.
pub const BOOT_0: u64 = 0x0;
/// NV_PMC_BOOT_1: 0 for a little-endian card that is not a virtual function.
pub const BOOT_1: u64 = 0x4;
/// NV_PMC_BOOT_42: the [`Architecture`] in 29:24, the implementation in 23:20 and the revision in 19:12.
pub const BOOT_42: u64 = 0xa00;
/// NV_PBUS_INTR_0: errors on the card's own register bus.
pub const BUS_INTERRUPTS: u64 = 0x1100;
/// NV_PBUS_VBIOS_SCRATCH: where FWSEC leaves its error codes.
pub const VBIOS_SCRATCH: Range<u64> = 0x1400..0x1500;
/// NV_PBUS_BAR0_WINDOW: the VRAM address that [`PRAMIN`] shows, shifted right by 16.
pub const BAR0_WINDOW: u64 = 0x1700;
/// NV_PBUS_BAR1_BLOCK: 0 makes BAR1's offsets VRAM addresses. See [`BLOCK_IS_VIRTUAL`].
pub const BAR1_BLOCK: u64 = 0x1704;
/// NV_PBUS_BAR2_BLOCK: the same for [`INSTANCE_BAR`].
pub const BAR2_BLOCK: u64 = 0x1714;
/// The BAR goes through the MMU. Bits 27:0 are the page of its instance block in VRAM.
pub const BLOCK_IS_VIRTUAL: u32 = 1 << 31;
/// NV_RAMIN_PAGE_DIR_BASE: where an instance block has the address of its top table.
pub const INSTANCE_PAGE_DIRECTORY: u64 = 0x200;
/// NV_PTIMER_TIME_0: the low half of the nanosecond clock that timestamps come from.
pub const TIME_LOW: u64 = 0x9400;
/// The register's step in nanoseconds. Its lower bits are zero.
pub const TIME_STEP: u32 = 32;
/// NV_PTIMER_TIME_1: its high half.
pub const TIME_HIGH: u64 = 0x9410;
/// NV_PTIMER_TIME_PRIV_LEVEL_MASK: who may read and set the clock.
pub const TIME_PRIV_LEVEL_MASK: u64 = 0x9430;
/// NV_UFLUSH_FB_FLUSH: a write lands all earlier writes to VRAM. It reads 0 once they have.
pub const FB_FLUSH: u64 = 0x7_0000;
/// NV_PCFG: configuration space, seen through BAR0.
pub const CONFIG_MIRROR: Range<u64> = 0x8_8000..0x8_9000;
/// NV_PEXTDEV_BOOT_0: the board's straps.
pub const STRAPS: u64 = 0x10_1000;
/// In [`STRAPS`]: the crystal runs at 27 MHz.
pub const CRYSTAL_27_MHZ: u32 = 1 << 22;
/// NV_PGSP_QUEUE_HEAD(0): any write tells the GSP to look at the command queue.
pub const RPC_DOORBELL: u64 = 0x11_0c00;
/// Bit 0 is set once [`BOOT_PROGRESS`] may be read.
pub const BOOT_PROGRESS_MASK: u64 = 0x11_8128;
/// NV_PGC6_BSI_SECURE_SCRATCH_15: [`SCRUBBED`] once the top of VRAM has been cleared for the GSP.
pub const SCRUBBER_HANDOFF: u64 = 0x11_80fc;
/// A value of [`SCRUBBER_HANDOFF`].
pub const SCRUBBED: u32 = 3 << 29;
/// NV_PGC6_AON_SECURE_SCRATCH_GROUP_05: how far the card's own start-up has come since a reset.
pub const BOOT_PROGRESS: u64 = 0x11_8234;
/// The value of [`BOOT_PROGRESS`] from which a driver may go on.
pub const BOOT_COMPLETE: u32 = 0xff;
/// NV_PGC6_AON_SECURE_SCRATCH_GROUP_42: the size of VRAM in MiB.
pub const VRAM_MIB: u64 = 0x11_83a4;
/// NV_PFB_PRI_MMU_WPR2_ADDR_LO: the start of FWSEC's region, shifted right by 8.
pub const WPR2_LOW: u64 = 0x1f_a824;
/// NV_PFB_PRI_MMU_WPR2_ADDR_HI: zero until FWSEC has run, and again after a reset.
pub const WPR2_HIGH: u64 = 0x1f_a828;
/// NV_PROM: the VBIOS.
pub const ROM: Range<u64> = 0x30_0000..0x40_0000;
/// NV_PRMCIO_CRX__COLOR: a byte that picks one of VGA's CRT registers, then that register's byte.
pub const VGA_CRTC: Range<u64> = 0x60_13d4..0x60_13d6;
/// NV_PRAMIN: a window onto VRAM, placed by [`BAR0_WINDOW`].
pub const PRAMIN: Range<u64> = 0x70_0000..0x80_0000;
/// NV_FUSE_OPT_SECURE_GSP_DEBUG_DIS: bit 0 is set on a production chip.
pub const FUSE_DEBUG_DISABLED: u64 = 0x82_074c;
/// NV_FUSE_STATUS_OPT_DISPLAY: bit 0 is set if there is no display engine.
pub const FUSE_DISPLAY_DISABLED: u64 = 0x82_0c04;
/// NV_FUSE_OPT_FPF_*_UCODE*_VERSION: how often each signed microcode has been revoked.
pub const FUSE_UCODE_VERSIONS: Range<u64> = 0x82_4100..0x82_4200;
/// NV_VIRTUAL_FUNCTION_PRIV_BAR1_BLOCK: another address of [`BAR1_BLOCK`].
pub const FUNCTION_BAR1_BLOCK: u64 = 0xb8_0f40;
/// NV_VIRTUAL_FUNCTION_PRIV_BAR2_BLOCK: another address of [`BAR2_BLOCK`].
pub const FUNCTION_BAR2_BLOCK: u64 = 0xb8_0f48;
/// NV_VIRTUAL_FUNCTION_PRIV_BIND_STATUS: 0 once a change of either has taken effect.
pub const BIND_STATUS: u64 = 0xb8_0f50;
/// How many words of 32 vectors the interrupt tree has. Each pair of them is a subtree.
pub const INTERRUPT_LEAVES: usize = 8;
/// CPU_INTR_LEAF(0), the first of the leaves: the vectors that are pending. Writing 1 clears one.
pub const INTERRUPT_STATUS: u64 = 0xb8_1000;
/// CPU_INTR_LEAF_EN_SET(0): writing 1 enables an interrupt. Reads give the enabled ones.
pub const INTERRUPT_ENABLE: u64 = 0xb8_1200;
/// CPU_INTR_LEAF_EN_CLEAR(0): writing 1 disables an interrupt.
pub const INTERRUPT_DISABLE: u64 = 0xb8_1400;
/// CPU_INTR_TOP: the subtrees that have an enabled vector pending.
pub const INTERRUPT_TOP: u64 = 0xb8_1600;
/// CPU_INTR_TOP_EN_SET: writing 1 arms a subtree. An MSI is sent when one becomes both armed and
/// pending. Reads give the armed ones.
pub const INTERRUPT_ARM: u64 = 0xb8_1608;
/// CPU_INTR_TOP_EN_CLEAR.
pub const INTERRUPT_DISARM: u64 = 0xb8_1610;
/// CPU_INTR_LEAF_TRIGGER: raises the vector that is written.
pub const INTERRUPT_TRIGGER: u64 = 0xb8_1640;
/// Writing [`INVALIDATE_ALL`] empties every TLB at once. Until then, changed entries may be stale.
pub const MMU_INVALIDATE: u64 = 0xb8_30b0;
/// Trigger, all addresses, all address spaces.
pub const INVALIDATE_ALL: u32 = 1 << 31 | 0b11;
/// NV_VIRTUAL_FUNCTION_TIME_0: [`TIME_LOW`], for user programs.
pub const USER_TIME_LOW: u64 = 0xbb_0080;
/// NV_VIRTUAL_FUNCTION_TIME_1.
pub const USER_TIME_HIGH: u64 = 0xbb_0084;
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
    /// Invented: three vectors of leaf 0 that need neither a table nor arming. Each enabled event
    /// sends an MSI, behind the writes that it announces, whether or not its bit was still set.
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
