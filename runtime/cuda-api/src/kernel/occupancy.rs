//! How many of a kernel's blocks fit on a multiprocessor.

use egpusim_cuda::{Context, Function, Result, require};
use egpusim_ffi::{Handle, Out, Process, entry};

use crate::device::attributes::WARP_THREADS;
use crate::nvidia::*;
use crate::{check_flags, function};

/// How many blocks of `threads` threads fit.
fn fitting(context: &Context, function: &Function, threads: i32, shared_bytes: u64) -> Result<u32> {
    require(threads > 0)?;
    let shared_bytes = u32::try_from(shared_bytes).unwrap_or(u32::MAX);
    Ok(function.blocks_per_multiprocessor(context.info(), threads as u32, shared_bytes))
}

/// The one flag concerns caching on Maxwell.
#[entry(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags)]
#[entry(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags)]
#[entry(cuOccupancyMaxActiveBlocksPerMultiprocessor; flags = 0)]
#[entry(cudaOccupancyMaxActiveBlocksPerMultiprocessor; flags = 0)]
async fn active_blocks(
    process: &Process,
    blocks: Out<u32>,
    handle: Handle,
    threads: i32,
    shared_bytes: u64,
    flags: u32,
) -> Result {
    check_flags(flags, CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE)?;
    let (context, function) = (process.context().await?, function(process, handle).await?);
    blocks.set(fitting(&context, &function, threads, shared_bytes)?)
}

/// The most dynamic shared memory that each block can have if `blocks` of them are to fit.
#[entry(cuOccupancyAvailableDynamicSMemPerBlock, cudaOccupancyAvailableDynamicSMemPerBlock)]
async fn room(process: &Process, to: Out<u64>, of: Handle, blocks: i32, threads: i32) -> Result {
    let (context, function) = (process.context().await?, function(process, of).await?);
    let fits = |bytes: u32| {
        fitting(&context, &function, threads, bytes.into()).is_ok_and(|most| most as i32 >= blocks)
    };
    require(blocks > 0 && fits(0))?;
    let sizes: Vec<_> = (0..=function.shared_limit()).collect();
    to.set(sizes.partition_point(|&bytes| fits(bytes)) as u64 - 1)
}

/// The largest block that keeps the most threads resident. `shared_bytes_for` is a pure function
/// by CUDA's rules, so unlike other callbacks it is called in place.
#[entry(cuOccupancyMaxPotentialBlockSizeWithFlags)]
#[entry(cuOccupancyMaxPotentialBlockSize; flags = 0)]
async fn best_block(
    process: &Process,
    grid: Out<u32>,
    block: Out<u32>,
    handle: Handle,
    shared_bytes_for: Option<extern "C" fn(i32) -> u64>,
    shared_bytes: u64,
    most_threads: u32,
    flags: u32,
) -> Result {
    check_flags(flags, CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE)?;
    let (context, function) = (process.context().await?, function(process, handle).await?);
    let most = function.max_threads().min(if most_threads == 0 { u32::MAX } else { most_threads });
    let mut best = (0, 0);
    for warps in (1..=most.div_ceil(WARP_THREADS)).rev() {
        let threads = most.min(warps * WARP_THREADS);
        let shared_bytes = shared_bytes_for.map_or(shared_bytes, |of| of(threads as i32));
        let blocks = fitting(&context, &function, threads as i32, shared_bytes)?;
        if blocks * threads > best.0 * best.1 {
            best = (blocks, threads);
        }
    }
    grid.set(best.0 * context.info().multiprocessors).and(block.set(best.1))
}
