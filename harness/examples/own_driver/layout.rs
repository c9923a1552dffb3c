//! Where everything lies. Nothing is ever allocated.

pub const PAGE: u64 = 4096;
pub const QUEUE_PAGES: u64 = 64;
pub const RING_ENTRIES: u32 = 16;
pub const PUSHBUFFER_BYTES: u64 = PAGE / RING_ENTRIES as u64;
/// The most that one copy moves.
pub const CHUNK_BYTES: usize = 64 << 10;

/// Offsets in the host memory that driver and GPU share. Its first page lists the queues' pages.
pub mod host {
    use super::{PAGE, QUEUE_PAGES};

    pub const COMMANDS: u64 = PAGE;
    pub const STATUS: u64 = COMMANDS + QUEUE_PAGES * PAGE;
    pub const ARGUMENTS: u64 = STATUS + QUEUE_PAGES * PAGE;
    pub const BOOT_REGIONS: u64 = ARGUMENTS + PAGE;
    pub const RING: u64 = BOOT_REGIONS + PAGE;
    pub const PUSHBUFFERS: u64 = RING + PAGE;
    pub const FENCE: u64 = PUSHBUFFERS + PAGE;
    pub const END: u64 = FENCE + PAGE;
}

/// Addresses in VRAM.
pub mod vram {
    /// One page table for each level.
    pub const TABLES: u64 = 0x10_0000;
    pub const USERD: u64 = 0x11_0000;
    pub const BUFFER: u64 = 0x12_0000;
}

/// The channel's virtual addresses, all under one last-level page table.
pub mod address {
    use super::PAGE;

    pub const RING: u64 = 0x20_0000;
    pub const PUSHBUFFERS: u64 = RING + PAGE;
    pub const FENCE: u64 = PUSHBUFFERS + PAGE;
    pub const HOST_BUFFER: u64 = 0x21_0000;
    pub const VRAM_BUFFER: u64 = 0x22_0000;
}
