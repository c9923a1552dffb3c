//! Many copies in one call. They are made one after another.

use egpusim_cuda::{Result, require};
use egpusim_ffi::{Handle, In, Out, Process, Void, c_struct, entry};

use crate::Copy;
use crate::nvidia::*;

/// `cudaMemcpyAttributes`.
#[c_struct]
struct Attributes {
    order: u32,
    _hints: [u32; 5],
}

/// CUDA 12's form gives the index of a bad copy, as not known.
#[entry(cuMemcpyBatchAsync, cudaMemcpyBatchAsync_cuda12, _ptsz)]
#[entry(cuMemcpyBatchAsync_v2, cudaMemcpyBatchAsync, _ptsz; bad_index = Out::NULL)]
async fn copy_all(
    process: &Process,
    [to, from]: [In<Void>; 2],
    (sizes, count): (In<u64>, usize),
    (attributes, first_copies, attribute_count): (In<Attributes>, In<usize>, usize),
    bad_index: Out<usize>,
    handle: Handle,
) -> Result {
    bad_index.set_if_wanted(usize::MAX);
    let (context, stream) = process.stream(handle).await?;
    let attributes = attributes.array(attribute_count)?;
    require(stream != context.default_stream() && (1..=count).contains(&attribute_count))?;
    let orders = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM..=CU_MEMCPY_SRC_ACCESS_ORDER_ANY;
    require(attributes.iter().all(|it| orders.contains(&it.order)))?;
    let firsts = first_copies.array(attribute_count)?;
    require(firsts[0] == 0 && firsts.is_sorted() && firsts[attribute_count - 1] < count)?;
    let mut must_wait = false;
    for index in 0..count {
        let from = from.at(index)?;
        let order = attributes[firsts.partition_point(|&first| first <= index) - 1].order;
        // Pageable sources are read at once in any case.
        let reads_later = from.is_cuda() || process.alias_of(*from, 0).is_some();
        must_wait |= reads_later && order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
        Copy::line(to.at(index)?, from, sizes.at(index)?).run(process, Some(handle)).await?;
    }
    if must_wait {
        context.wait(&stream.tail()).await?;
    }
    Ok(())
}
