//! The workloads that need no files.
//!
//! All but `streams` wait for each step, so that a fault aimed at a step lands inside it.

use std::time::Duration;

use egpusim_cuda::{Context, DevicePtr, Event, Function, Result as CudaResult, Shape, Stream};
use egpusim_scenario::{CopyDirection, HostMemory};
use egpusim_sim::Seed;

use super::Failure;
use super::data::{self, compare, from_words, pattern, words};

const BLOCK_THREADS: u32 = 256;
/// The side of a tile in `matmul.ptx`.
const TILE: u32 = 16;
/// The multiplier in `scramble.ptx`. It is odd, so every wrong bit of the input shows.
const SCRAMBLE: u32 = 0x9e37_79b1;

pub async fn copy(
    context: &Context,
    len: usize,
    direction: CopyDirection,
    memory: HostMemory,
    repeat: u32,
    seed: Seed,
) -> Result<(), Failure> {
    let (device, stream) = (context.allocate(len as u64).await?, context.default_stream());
    let pinned = match memory {
        HostMemory::Pinned => Some(context.allocate_pinned(len).await?),
        HostMemory::Pageable => None,
    };
    let copy_and_wait = async |to, from| {
        context.copy(&stream, to, from, len as u64).await?;
        context.synchronize().await
    };
    let mut sent = vec![0; len];
    for round in 0..repeat {
        if direction != CopyDirection::Download || round == 0 {
            data::fill(&mut sent, seed.nth(round.into()));
            match &pinned {
                Some(host) => {
                    host.pages.bytes_mut()[..len].copy_from_slice(&sent);
                    copy_and_wait(device, host.address).await?;
                }
                None => context.upload(device, &sent).await?,
            }
        }
        if direction != CopyDirection::Upload || round + 1 == repeat {
            match &pinned {
                Some(host) => {
                    host.pages.bytes_mut().fill(0);
                    copy_and_wait(host.address, device).await?;
                    compare("the copy", &host.pages.bytes()[..len], &sent)?;
                }
                None => compare("the copy", &context.download(device, len).await?, &sent)?,
            }
        }
    }
    Ok(())
}

/// Adds integers, since a sum of floats could round a flipped bit away.
pub async fn vector_add(
    context: &Context,
    count: usize,
    repeat: u32,
    seed: Seed,
) -> Result<(), Failure> {
    let len = 4 * count;
    let buffers = allocate(context, [len; 3]).await?;
    let kernel = load(context, include_str!("vector_add.ptx"), "vector_add").await?;
    for round in (0..repeat).map(|round| seed.nth(round.into())) {
        let [a, b] = ["a", "b"].map(|name| pattern(len, round.child(name)));
        context.upload(buffers[0], &a).await?;
        context.upload(buffers[1], &b).await?;
        let stream = context.default_stream();
        launch(context, &stream, &kernel, line(count), &buffers, &[count]).await?;
        context.synchronize().await?;
        let sum = from_words(count, words(&a).zip(words(&b)).map(|(a, b)| a.wrapping_add(b)));
        compare("the sum", &context.download(buffers[2], len).await?, &sum)?;
    }
    Ok(())
}

/// Multiplies `side × depth` by `depth × side`. Small whole numbers keep every float exact.
pub async fn matmul(
    context: &Context,
    side: usize,
    depth: usize,
    seed: Seed,
) -> Result<(), Failure> {
    let (factor_count, product_count) = (side * depth, side * side);
    let buffers =
        allocate(context, [4 * factor_count, 4 * factor_count, 4 * product_count]).await?;
    let kernel = load(context, include_str!("matmul.ptx"), "matmul").await?;
    let [a, b] = ["a", "b"].map(|name| {
        let bytes = pattern(factor_count, seed.child(name));
        Vec::from_iter(bytes.iter().map(|byte| f32::from(byte % 32 + 1)))
    });
    let bytes_of = |floats: &[f32]| from_words(floats.len(), floats.iter().map(|x| x.to_bits()));
    context.upload(buffers[0], &bytes_of(&a)).await?;
    context.upload(buffers[1], &bytes_of(&b)).await?;
    let tiles = (side as u32).div_ceil(TILE);
    let shape = Shape { grid: [tiles, tiles, 1], block: [TILE, TILE, 1], shared_bytes: 0 };
    launch(context, &context.default_stream(), &kernel, shape, &buffers, &[side, depth]).await?;
    context.synchronize().await?;
    let got = context.download(buffers[2], 4 * product_count).await?;

    let mut product = vec![0.0; product_count];
    for (row, a_row) in product.chunks_mut(side).zip(a.chunks(depth)) {
        for (a, b_row) in a_row.iter().zip(b.chunks(side)) {
            row.iter_mut().zip(b_row).for_each(|(sum, b)| *sum += a * b);
        }
    }
    compare("the product", &got, &bytes_of(&product))
}

/// Each stream takes a slice through upload, kernel and download, and is checked as it ends.
pub async fn streams(
    context: &Context,
    count: usize,
    streams: usize,
    seed: Seed,
) -> Result<(), Failure> {
    let len = 4 * count;
    let (device, host) = (context.allocate(len as u64).await?, context.allocate_pinned(len).await?);
    let kernel = load(context, include_str!("scramble.ptx"), "scramble").await?;
    let input = pattern(len, seed);
    host.pages.bytes_mut()[..len].copy_from_slice(&input);

    let slice_len = 4 * count.div_ceil(streams);
    let mut slices = Vec::new();
    for start in (0..len).step_by(slice_len) {
        slices.push((
            start..len.min(start + slice_len),
            context.create_stream().await?,
            Event::new(),
        ));
    }
    for (range, stream, done) in &slices {
        let (there, here) = (device + range.start as u64, host.address + range.start as u64);
        let count = range.len() / 4;
        context.copy(stream, there, here, range.len() as u64).await?;
        launch(context, stream, &kernel, line(count), &[there], &[count]).await?;
        context.copy(stream, here, there, range.len() as u64).await?;
        context.record(stream, done).await?;
    }
    for (index, (range, _, done)) in slices.into_iter().enumerate() {
        context.synchronize_event(&done).await?;
        let scrambled = words(&input[range.clone()]).map(|word| word.wrapping_mul(SCRAMBLE));
        let wanted = from_words(range.len() / 4, scrambled);
        compare(&format!("the result of stream {index}"), &host.pages.bytes()[range], &wanted)?;
    }
    Ok(())
}

/// Leaves a page in VRAM during the load, so that there is a result to check.
pub async fn burn(
    context: &Context,
    duration: Duration,
    intensity: f64,
    seed: Seed,
) -> Result<(), Failure> {
    let page = pattern(4096, seed);
    let device = context.allocate(page.len() as u64).await?;
    context.upload(device, &page).await?;
    context.burn(&context.default_stream(), duration, intensity).await?;
    context.synchronize().await?;
    compare("the page left in VRAM", &context.download(device, page.len()).await?, &page)
}

async fn allocate(context: &Context, lens: [usize; 3]) -> CudaResult<Vec<DevicePtr>> {
    let mut buffers = Vec::new();
    for len in lens {
        buffers.push(context.allocate(len as u64).await?);
    }
    Ok(buffers)
}

async fn load(context: &Context, ptx: &str, entry: &str) -> CudaResult<Function> {
    context.load_module(&[ptx]).await?.function(entry)
}

/// One thread for each of `count` elements.
fn line(count: usize) -> Shape {
    let blocks = (count as u32).div_ceil(BLOCK_THREADS);
    Shape { grid: [blocks, 1, 1], block: [BLOCK_THREADS, 1, 1], shared_bytes: 0 }
}

/// Our kernels take their pointers first, then 32-bit counts.
async fn launch(
    context: &Context,
    stream: &Stream,
    kernel: &Function,
    shape: Shape,
    pointers: &[DevicePtr],
    counts: &[usize],
) -> CudaResult<()> {
    let pointers = pointers.iter().flat_map(|pointer| pointer.0.to_le_bytes());
    let counts = counts.iter().flat_map(|&count| (count as u32).to_le_bytes());
    context.launch(stream, kernel, shape, &Vec::from_iter(pointers.chain(counts))).await
}
