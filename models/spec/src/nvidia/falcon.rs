//! The two microcontrollers that start the GPU. Registers are offsets from [`GSP`] or [`SEC2`].
//!
//! To reset one, write 1 and then 0 to [`ENGINE`], and poll [`HWCFG2`] until [`SCRUBBING`] clears.
//! To run it, write [`START`] to [`CPUCTL`] and poll for [`HALTED`]. No firmware is executed, so a
//! driver need not load any.

/// The GPU system processor, which serves RPCs.
pub const GSP: u64 = 0x11_0000;
/// The security processor, which runs the booter.
pub const SEC2: u64 = 0x84_0000;
/// The size of a falcon's register block.
pub const BLOCK_BYTES: u64 = 0x2000;

/// Writing 1 clears a bit of [`IRQSTAT`].
pub const IRQSCLR: u64 = 0x4;
/// The falcon's pending interrupts. Its vector is raised when the first is set.
pub const IRQSTAT: u64 = 0x8;
/// The low half of an argument, and the result.
pub const MAILBOX0: u64 = 0x40;
/// The high half of an argument.
pub const MAILBOX1: u64 = 0x44;
/// Hardware configuration.
pub const HWCFG2: u64 = 0xf4;
/// Starts the core and shows whether it has halted.
pub const CPUCTL: u64 = 0x100;
/// The sizes of the falcon's memories for code and for data, in 256 bytes, in 8:0 and 17:9.
pub const HWCFG: u64 = 0x108;
/// The command register of the engine that loads firmware.
pub const DMATRFCMD: u64 = 0x118;
/// The core's revision in 3:0, its security model in 5:4, and its ports in 11:8 and 15:12.
pub const HWCFG1: u64 = 0x12c;
/// Bit 0 holds the falcon in reset.
pub const ENGINE: u64 = 0x3c0;
/// A write raises the falcon's vector again, if an interrupt is still pending.
pub const INTR_RETRIGGER: u64 = 0x3e8;
/// The RISC-V core's state.
pub const RISCV_CPUCTL: u64 = 0x1388;
/// The bits of [`IRQSTAT`] that firmware has enabled.
pub const RISCV_IRQMASK: u64 = 0x1528;
/// Those that it has routed to the host.
pub const RISCV_IRQDEST: u64 = 0x152c;
/// Chooses between the falcon core and the RISC-V core.
pub const RISCV_BCR_CTRL: u64 = 0x1668;

/// Registers that only firmware gives a meaning to: IRQMCLR, ITFEN, OS, RM, DEBUGINFO, BOOTVEC,
/// DMACTL, the DMA addresses, the FBIF's TRANSCFG and CTL, MOD_SEL and the boot ROM's parameters.
pub const FIRMWARE_REGISTERS: [u64; 17] = [
    0x14, 0x48, 0x80, 0x84, 0x94, 0x104, 0x10c, 0x110, 0x114, 0x11c, 0x128, 0x600, 0x624, 0x1180,
    0x1198, 0x119c, 0x1210,
];

/// In [`IRQSTAT`]: the GSP has sent an event. Replies are polled for.
pub const SWGEN0: u32 = 1 << 6;
/// In SEC2's [`MAILBOX0`], in place of an address: the booter is the one that unloads.
pub const UNLOAD: u32 = 0xff;
/// In the GSP's [`MAILBOX0`]: it has stopped, as it was asked to.
pub const SUSPENDED: u32 = 1 << 31;
/// In [`HWCFG2`]: there is a RISC-V core.
pub const HAS_RISCV: u32 = 1 << 10;
/// In [`HWCFG2`]: the falcon is still clearing its memories.
pub const SCRUBBING: u32 = 1 << 12;
/// In [`CPUCTL`].
pub const START: u32 = 1 << 1;
/// In [`CPUCTL`].
pub const HALTED: u32 = 1 << 4;
/// In [`DMATRFCMD`].
pub const DMA_IDLE: u32 = 1 << 1;
/// In [`RISCV_CPUCTL`].
pub const RISCV_ACTIVE: u32 = 1 << 7;
/// In [`RISCV_BCR_CTRL`]: the choice has taken effect.
pub const CORE_VALID: u32 = 1 << 0;
/// In [`RISCV_BCR_CTRL`].
pub const SELECT_RISCV: u32 = 1 << 4;
