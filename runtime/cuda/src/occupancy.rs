//! How many of a kernel's blocks one multiprocessor holds, at compute capability 8.6 and 8.9.

use egpusim_driver::gpu::Info;

use crate::{Function, Shape};

const WARP: u32 = 32;
const REGISTERS: u32 = 64 << 10;
/// A warp's registers, and a block's shared memory, come in units of this many.
const REGISTER_UNIT: u32 = 256;
const SHARED_UNIT: u32 = 128;

/// The most threads that one multiprocessor holds.
pub const THREADS_PER_MULTIPROCESSOR: u32 = 1536;

/// The most blocks that one multiprocessor holds.
pub fn most_blocks_per_multiprocessor(info: &Info) -> u32 {
    if info.capability >= (8, 9) { 24 } else { 16 }
}

impl Function {
    /// The most threads that one of its blocks may have.
    pub fn max_threads(&self) -> u32 {
        self.info().max_threads.unwrap_or(u32::MAX).clamp(1, Shape::MAX_THREADS)
    }

    /// An estimate of a thread's registers, which never keeps the largest block from running.
    pub fn registers(&self) -> u32 {
        let most = REGISTERS / self.max_threads().next_power_of_two();
        self.info().registers.clamp(8, most.min(255))
    }

    /// How many blocks of `threads`, each with this much dynamic shared memory, fit at once.
    pub fn blocks_per_multiprocessor(&self, gpu: &Info, threads: u32, shared: u32) -> u32 {
        if !(1..=self.max_threads()).contains(&threads) || shared > self.shared_limit() {
            return 0;
        }
        let warps = threads.div_ceil(WARP);
        let registers = (self.registers() * WARP).next_multiple_of(REGISTER_UNIT) * warps;
        let own_shared = shared + self.info().static_shared_bytes;
        let shared =
            (own_shared + Info::RESERVED_SHARED_BYTES_PER_BLOCK).next_multiple_of(SHARED_UNIT);
        most_blocks_per_multiprocessor(gpu)
            .min(THREADS_PER_MULTIPROCESSOR / WARP / warps)
            .min(REGISTERS / registers)
            .min(Info::SHARED_BYTES_PER_MULTIPROCESSOR / shared)
    }
}
