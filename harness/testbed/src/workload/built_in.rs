//! The workloads that need no files.
//!
//! All but `streams` wait for each step, so that a fault aimed at a step lands inside it.

use std::time::Duration;

use egpusim_cuda::{Context, DevicePtr, Event, Function, Result as CudaResult, Shape, Stream};
use egpusim_scenario::{CopyDirection, HostMemory};
use egpusim_sim::Seed;
use egpusim_spec::host::HostPages;

use super::data::{self, compare, download, from_words, pattern, upload, words};
use crate::{Attempt, AttemptError, Witness};

const BLOCK_THREADS: u32 = 256;
/// Longer vectors are made, copied and checked in pieces, so that the host holds little but VRAM.
const PIECE_BYTES: usize = 16 << 20;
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
    Attempt { seed, witness, .. }: &Attempt,
) -> Result<(), AttemptError> {
    let (device, stream) = (context.allocate(len as u64).await?, context.default_stream());
    let pinned = match memory {
        HostMemory::Pinned => Some(context.allocate_pinned(len).await?),
        HostMemory::Pageable => None,
    };
    let copy_and_wait = async |to, from| {
        context.copy(&stream, to, from, len as u64).await?;
        context.synchronize().await
    };
    let sent = HostPages::new(data::zeros(len));
    for round in 0..repeat {
        if direction != CopyDirection::Download || round == 0 {
            data::fill(&mut sent.bytes_mut(), seed.nth(round.into()));
            if let Some(host) = &pinned {
                host.pages.bytes_mut()[..len].copy_from_slice(&sent.bytes());
                copy_and_wait(device, host.address).await?;
            } else {
                upload(context, device, &sent).await?;
            }
        }
        // Only reading it back shows that an upload arrived, and the next would overwrite it.
        let got = if let Some(host) = &pinned {
            host.pages.bytes_mut().fill(0);
            copy_and_wait(host.address, device).await?;
            host.pages.clone()
        } else {
            download(context, device, len).await?
        };
        compare("the copy", &got.bytes()[..len], &sent.bytes())?;
        witness.round_ended();
    }
    Ok(())
}

/// Adds integers, since a sum of floats could round a flipped bit away.
pub async fn vector_add(
    context: &Context,
    count: usize,
    repeat: u32,
    seed: Seed,
    witness: &Witness,
) -> Result<(), AttemptError> {
    let len = 4 * count;
    let buffers = allocate(context, [len; 3]).await?;
    let kernel = load(context, include_str!("vector_add.ptx"), "vector_add").await?;
    for round in (0..repeat).map(|round| seed.nth(round.into())) {
        let piece = |name, start: usize| {
            let seed = if start == 0 { round } else { round.nth(start as u64) };
            pattern(PIECE_BYTES.min(len - start), seed.child(name))
        };
        for (name, buffer) in [("a", buffers[0]), ("b", buffers[1])] {
            for start in (0..len).step_by(PIECE_BYTES) {
                upload(context, buffer + start as u64, &HostPages::new(piece(name, start))).await?;
            }
        }
        let stream = context.default_stream();
        launch(context, &stream, &kernel, line(count), &buffers, &[count]).await?;
        context.synchronize().await?;
        for start in (0..len).step_by(PIECE_BYTES) {
            let mut sum = piece("a", start);
            for (a, b) in sum.as_chunks_mut().0.iter_mut().zip(words(&piece("b", start))) {
                *a = u32::from_le_bytes(*a).wrapping_add(b).to_le_bytes();
            }
            let got = download(context, buffers[2] + start as u64, sum.len()).await?;
            let place = if start == 0 { String::new() } else { format!(" from byte {start} on") };
            compare(&format!("the sum{place}"), &got.bytes(), &sum)?;
        }
        witness.round_ended();
    }
    Ok(())
}

/// Multiplies `side × depth` by `depth × side`. Small whole numbers keep every float exact.
pub async fn matmul(
    context: &Context,
    side: usize,
    depth: usize,
    seed: Seed,
) -> Result<(), AttemptError> {
    let (factor_count, product_count) = (side * depth, side * side);
    let buffers =
        allocate(context, [4 * factor_count, 4 * factor_count, 4 * product_count]).await?;
    let kernel = load(context, include_str!("matmul.ptx"), "matmul").await?;
    let [a, b] = ["a", "b"].map(|name| {
        let bytes = pattern(factor_count, seed.child(name));
        Vec::from_iter(bytes.iter().map(|byte| f32::from(byte % 32 + 1)))
    });
    let bytes_of = |floats: &[f32]| from_words(floats.len(), floats.iter().map(|x| x.to_bits()));
    upload(context, buffers[0], &HostPages::new(bytes_of(&a))).await?;
    upload(context, buffers[1], &HostPages::new(bytes_of(&b))).await?;
    let tiles = (side as u32).div_ceil(TILE);
    let shape = Shape { grid: [tiles, tiles, 1], block: [TILE, TILE, 1], shared_bytes: 0 };
    launch(context, &context.default_stream(), &kernel, shape, &buffers, &[side, depth]).await?;
    context.synchronize().await?;
    let got = download(context, buffers[2], 4 * product_count).await?;

    let row_of_product = |a_row: &[f32]| {
        let mut row = vec![0.0_f32; side];
        for (a, b_row) in a_row.iter().zip(b.chunks(side)) {
            for (sum, b) in row.iter_mut().zip(b_row) {
                *sum += a * b;
            }
        }
        row.into_iter().map(f32::to_bits)
    };
    let product = from_words(product_count, a.chunks(depth).flat_map(row_of_product));
    compare("the product", &got.bytes(), &product)
}

/// Each stream takes a slice through upload, kernel and download, and is checked as it ends.
pub async fn streams(
    context: &Context,
    count: usize,
    streams: usize,
    seed: Seed,
) -> Result<(), AttemptError> {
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
) -> Result<(), AttemptError> {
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
