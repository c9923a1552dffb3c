//! Many copies in one call. They are made one after another.

use egpusim_cuda::Result;
use egpusim_ffi::{Address, Handle, In, Process, entry};

use crate::{Copy, has_cuda_12_form, require};

/// A source that the program may change as soon as the call returns.
const READ_DURING_CALL: u32 = 2;

/// `cudaMemcpyAttributes`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Attributes {
    order: u32,
    _hints: [u32; 5],
}

#[entry(cuMemcpyBatchAsync_v2, cuMemcpyBatchAsync_v2_ptsz)]
async fn copy_all(
    process: &Process,
    to: In<Address>,
    from: In<Address>,
    sizes: In<u64>,
    count: usize,
    attributes: In<Attributes>,
    _first_copies: In<usize>,
    attribute_count: usize,
    handle: Handle,
) -> Result<()> {
    let (context, stream) = process.stream(handle).await?;
    let attributes = attributes.array(attribute_count)?;
    require(stream != context.default_stream() && (1..=count).contains(&attribute_count))?;
    require(attributes.iter().all(|it| (1..=3).contains(&it.order)))?;
    // Pageable sources are read at once in any case.
    let mut reads_later = false;
    for index in 0..count {
        let from = from.at(index)?;
        reads_later |= from.is_cuda() || process.alias_of(from, 0).is_some();
        Copy::line(to.at(index)?, from, sizes.at(index)?).run_on(process, handle).await?;
    }
    if reads_later && attributes.iter().any(|it| it.order == READ_DURING_CALL) {
        context.wait(&stream.tail()).await?;
    }
    Ok(())
}

/// Before CUDA 13, the place for the index of a bad copy came before the stream.
#[entry(
    cuMemcpyBatchAsync,
    cuMemcpyBatchAsync_ptsz,
    cudaMemcpyBatchAsync,
    cudaMemcpyBatchAsync_ptsz
)]
async fn copy_all_in_either_form(
    process: &Process,
    to: In<Address>,
    from: In<Address>,
    sizes: In<u64>,
    count: usize,
    attributes: In<Attributes>,
    first_copies: In<usize>,
    attribute_count: usize,
    next: Address,
    last: Handle,
) -> Result<()> {
    let is_old = has_cuda_12_form(process);
    if is_old {
        next.output().set_if_wanted(usize::MAX);
    }
    let stream = if is_old { last } else { Handle(next.value()) };
    copy_all(process, to, from, sizes, count, attributes, first_copies, attribute_count, stream)
        .await
}
