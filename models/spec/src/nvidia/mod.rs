//! NVIDIA's programming interface for Ampere and Ada, as far as copies and compute need it.
//!
//! Whatever real GPUs lack is marked "Invented", and listed in docs/gpu.md. Graphics, video and
//! the firmware itself are left out.
//!
//! # Boot
//!
//! 1. Poll [`regs::BOOT_PROGRESS`] until it reads [`regs::BOOT_COMPLETE`]. If [`regs::WPR2_HIGH`]
//!    is not zero, a driver ran before: reset the function first. Switch bus mastering on.
//! 2. In host memory, lay out the [`queue`]s, the [`queue::QueueArguments`], and a page of
//!    [`queue::BootRegion`]s. Queue [`rpc::Function::SetSystemInfo`] and
//!    [`rpc::Function::SetRegistry`], which get no reply.
//! 3. Reset the [`falcon::GSP`] and start it. It runs FWSEC, raises WPR2 and halts.
//! 4. Reset the GSP again, select its RISC-V core, and put the bus address of the boot regions in
//!    its two mailboxes.
//! 5. Reset [`falcon::SEC2`] and start it. It runs the booter and halts, with 0 in mailbox 0 on
//!    success. The GSP's [`falcon::RISCV_CPUCTL`] now shows it active.
//! 6. Wait for [`rpc::Function::InitDone`] in the status queue.
//!
//! To end, send [`rpc::Function::Unload`], and run SEC2 with [`falcon::UNLOAD`] in mailbox 0. That
//! lowers WPR2, and the GPU can boot again.
//!
//! # A channel
//!
//! Allocate [`rpc::Class::Root`], a `Device` under it and a `Subdevice` under that. For each
//! address space allocate a `VaSpace` under the device, and send [`rpc::SetPageDirectory`] with
//! the root of its [`mmu`] tables. For each channel allocate a `Channel` under the device, then
//! `AmpereCompute` (or `AdaCompute`) and `Copy` under the channel, and ask for its
//! [`control::Command::WorkSubmitToken`].
//!
//! To submit, write [`method`]s to a pushbuffer, append a [`fifo::GpEntry`] to the ring, store the
//! new index at [`fifo::USERD_GP_PUT`] and write the token to [`regs::DOORBELL`]. A channel does
//! one thing at a time, in order, and may use every engine. Different channels overlap.
//!
//! [`rpc::Function::Free`] of a channel, or of anything above it, stops its work at once. When
//! the reply comes, the channel touches no memory any more.

pub mod control;
pub mod engine;
pub mod falcon;
pub mod fault;
pub mod fifo;
pub mod info;
pub mod method;
pub mod mmu;
pub mod qmd;
pub mod queue;
pub mod regs;
pub mod rpc;
pub mod sensors;

/// The PCI vendor.
pub const VENDOR_ID: u16 = 0x10de;

/// Declares structures that lie in memory exactly as written.
macro_rules! wire {
    ($($item:item)*) => {$(
        #[derive(
            Clone,
            Copy,
            Debug,
            PartialEq,
            Eq,
            zerocopy::FromBytes,
            zerocopy::IntoBytes,
            zerocopy::Immutable,
            zerocopy::KnownLayout,
        )]
        #[repr(C)]
        $item
    )*};
}
use wire;

/// The text in a field that is padded with NULs.
pub fn text_of(field: &[u8]) -> String {
    let end = field.iter().position(|&byte| byte == 0).unwrap_or(field.len());
    String::from_utf8_lossy(&field[..end]).into_owned()
}

/// As much of `text` as fits in a field that ends with a NUL.
pub fn text_field<const N: usize>(text: &str) -> [u8; N] {
    let kept = text.floor_char_boundary(N - 1);
    let mut field = [0; N];
    field[..kept].copy_from_slice(&text.as_bytes()[..kept]);
    field
}
