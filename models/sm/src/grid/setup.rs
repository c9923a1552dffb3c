//! What all the blocks of a grid have in common.

use std::sync::Arc;

use egpusim_sim::threads;
use egpusim_spec::program::{Allocation, Checks};

use super::common_input::{Guard, Race};
use crate::interpreter::Row;
use crate::ir::{Kernel, LANES, LaunchValue};
use crate::jit::Compiled;

use crate::memory::sanitizer::Allocations;
use crate::memory::tlb::{Global, Tlb};
use crate::{Access, Chip, Launch, LaunchError, Location};

const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MAX_THREADS: u32 = 1024;
const MAX_ALLOCATIONS: u32 = 1 << 24;
/// Registers are handed out to warps in units of this many a lane.
const REGISTER_GRAIN: u32 = 8;

/// The time at the start of a slice.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    pub now_ps: u64,
    pub cycles: u64,
    pub core_mhz: u32,
}

#[derive(Debug)]
pub struct Setup {
    pub kernel: Arc<Kernel>,
    pub launch: Launch,

    /// In one block.
    pub threads: u32,
    pub warps: usize,
    pub shared_bytes: u32,
    /// In the grid.
    pub blocks: u64,
    /// How many blocks fit in one SM at once.
    pub blocks_per_sm: u32,
    /// For each warp, `%tid.x`, `.y` and `.z`.
    pub thread_rows: Vec<[Row; 3]>,
    pub values: [u64; LaunchValue::COUNT],
    pub checks: Checks,
    pub allocations: Allocations,
    pub clock: Clock,
    /// What runs the blocks, if not the interpreter.
    pub code: Option<Arc<Compiled>>,
    /// Whether blocks may be given to several host threads, whether or not they are.
    pub is_shared_out: bool,
    pub guard: Guard,
    pub race: Option<Race>,
}

impl Setup {
    pub fn new(kernel: Arc<Kernel>, launch: Launch, chip: &Chip) -> Result<Self, LaunchError> {
        check(&kernel, &launch, chip).map_err(LaunchError::Invalid)?;
        let (info, [x, y, z], [grid_x, grid_y, grid_z]) = (&kernel.info, launch.block, launch.grid);
        let threads = x * y * z;
        let shared_bytes = launch.shared_bytes.max(info.static_shared_bytes);
        let warps = threads.div_ceil(LANES as u32);
        let by_registers = chip.registers_per_sm / info.registers.next_multiple_of(REGISTER_GRAIN);
        let by_threads = chip.threads_per_sm.min(by_registers) / (warps * LANES as u32);
        let by_shared = chip.shared_bytes_per_sm / shared_bytes.max(1);
        let row = |warp: u32, step: u32, size: u32| {
            Row(std::array::from_fn(|lane| (warp * LANES as u32 + lane as u32) / step % size))
        };
        let (sms, warps_per_sm) = (chip.sm_count.max(1), chip.threads_per_sm / LANES as u32);
        let sizes = [x, y, z, grid_x, grid_y, grid_z, sms, warps_per_sm];
        let mut values = [0; LaunchValue::COUNT];
        values[..sizes.len()].copy_from_slice(&sizes.map(u64::from));
        values[LaunchValue::DataAddress as usize] = launch.data_address;
        values[LaunchValue::GridSyncAddress as usize] = launch.constants.grid_sync_address.get();
        values[LaunchValue::StaticSharedBytes as usize] = info.static_shared_bytes.into();
        values[LaunchValue::SharedBytes as usize] = shared_bytes.into();
        Ok(Self {
            threads,
            warps: warps as usize,
            shared_bytes,
            blocks: launch.grid.map(u64::from).iter().product(),
            blocks_per_sm: chip.blocks_per_sm.min(by_threads).min(by_shared).max(1),
            thread_rows: (0..warps)
                .map(|warp| [row(warp, 1, x), row(warp, x, y), row(warp, x * y, u32::MAX)])
                .collect(),
            values,
            checks: Checks::from_bits_truncate(launch.constants.checks.get()),
            allocations: Allocations::default(),
            clock: Clock::default(),
            code: None,
            is_shared_out: kernel.independent,
            guard: Guard::default(),
            race: None,
            kernel,
            launch,
        })
    }

    #[inline]
    pub fn value(&self, value: LaunchValue) -> u64 {
        self.values[value as usize]
    }

    /// The most host threads that it may use.
    pub fn host_threads(&self) -> usize {
        match self.launch.host_threads {
            _ if !self.is_shared_out || self.race.is_some() => 1,
            0 => threads::count(),
            threads => threads,
        }
    }

    pub fn thread_index(&self, warp: usize, lane: usize) -> [u32; 3] {
        self.thread_rows[warp].map(|row| row.0[lane])
    }

    /// The lanes of a warp that have threads.
    #[inline]
    pub fn lanes_in(&self, warp: usize) -> u32 {
        !u32::MAX.unbounded_shl(self.threads - (warp * LANES) as u32)
    }

    /// The most blocks that can be in progress at once. A cooperative grid is wholly resident.
    pub fn resident_limit(&self) -> u64 {
        let fitting = u64::from(self.blocks_per_sm) * self.value(LaunchValue::SmCount);
        if self.value(LaunchValue::GridSyncAddress) == 0 {
            fitting
        } else {
            fitting.max(self.blocks.min(1 << 13))
        }
    }

    /// Reads the sanitizer's table, as far as it is in VRAM.
    pub fn read_allocations(&mut self, global: &Global) {
        let (constants, mut tlb) = (&self.launch.constants, Tlb::new(0));
        let mut word = |address| match tlb.translate(global, None, (address, 8), Access::Read) {
            Ok(Location::Vram { offset }) => Some(global.vram.load::<8>(offset)),
            _ => None,
        };
        let entry = |index: u32| {
            let offset = u64::from(index) * size_of::<Allocation>() as u64;
            let at = constants.allocations_address.get().checked_add(offset)?;
            let start = word(at)?;
            Some(start..start.saturating_add(word(at.checked_add(8)?)?))
        };
        let count = constants.allocation_count.get().min(MAX_ALLOCATIONS);
        self.allocations = Allocations::new((0..count).map_while(entry).collect());
    }
}

fn check(kernel: &Kernel, launch: &Launch, chip: &Chip) -> Result<(), &'static str> {
    let within = |sizes: [u32; 3], limits: [u32; 3]| {
        (0..3).all(|axis| (1..=limits[axis]).contains(&sizes[axis]))
    };
    let info = &kernel.info;
    let most_threads = info.max_threads.unwrap_or(MAX_THREADS).min(MAX_THREADS);
    let argument_bytes = info.parameters.last().map_or(0, |last| last.offset + last.bytes);
    if !within(launch.grid, MAX_GRID) {
        Err("a dimension of the grid is 0 or too large")
    } else if !within(launch.block, MAX_BLOCK) {
        Err("a dimension of the block is 0 or too large")
    } else if launch.block.iter().product::<u32>() > most_threads {
        Err("the block has too many threads")
    } else if kernel.required_block.is_some_and(|required| required != launch.block) {
        Err("the block is not the size that the kernel requires")
    } else if launch.shared_bytes.max(info.static_shared_bytes) > chip.shared_bytes_per_sm {
        Err("the block needs more shared memory than an SM has")
    } else if launch.arguments.len() < argument_bytes as usize {
        Err("the arguments are shorter than the kernel's parameters")
    } else {
        Ok(())
    }
}
