//! The sizes and speeds of a GPU, as far as kernels can tell.

/// What a GPU preset says about its compute hardware. Widths are lanes a cycle in one SM.
#[derive(Clone, Debug, PartialEq)]
pub struct Chip {
    /// Streaming multiprocessors.
    pub sm_count: u32,
    /// Resident threads in one SM.
    pub threads_per_sm: u32,
    /// Resident blocks in one SM.
    pub blocks_per_sm: u32,
    /// 32-bit registers in one SM.
    pub registers_per_sm: u32,
    /// The most shared memory that one SM can have.
    pub shared_bytes_per_sm: u32,
    /// L1 cache and shared memory together, in one SM.
    pub l1_bytes_per_sm: u32,
    /// The L2 cache.
    pub l2_bytes: u64,
    /// What all SMs together can read from L2 in a core cycle.
    pub l2_bytes_per_clock: u32,
    /// Single-precision width.
    pub fp32_lanes: u32,
    /// Double-precision width.
    pub fp64_lanes: u32,
    /// Integer width.
    pub int_lanes: u32,
    /// Special-function and conversion width.
    pub special_lanes: u32,
    /// Dense half-precision multiply-adds a cycle in one SM's tensor cores.
    pub tensor_fmas: u32,
    /// Peak DRAM bandwidth divided by [`Clocks::memory_mhz`].
    pub dram_bytes_per_clock: u32,
}

impl Chip {
    /// An H100 SXM5, whose memory clock is 2619 MHz. Presets can start from it.
    pub const H100: Self = Self {
        sm_count: 132,
        threads_per_sm: 2048,
        blocks_per_sm: 32,
        registers_per_sm: 65536,
        shared_bytes_per_sm: 228 << 10,
        l1_bytes_per_sm: 256 << 10,
        l2_bytes: 50 << 20,
        l2_bytes_per_clock: 3400,
        fp32_lanes: 128,
        fp64_lanes: 64,
        int_lanes: 64,
        special_lanes: 16,
        tensor_fmas: 2048,
        dram_bytes_per_clock: 1280,
    };
}

/// The clocks during one slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clocks {
    /// The SMs' clock.
    pub core_mhz: u32,
    /// The memory clock, as nvidia-smi shows it.
    pub memory_mhz: u32,
}
