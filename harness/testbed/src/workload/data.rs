//! Test data, its way to the GPU and back, and the comparison of results.

use egpusim_cuda::{Context, DevicePtr, Extent, Op, Result as CudaResult};
use egpusim_sim::Seed;
use egpusim_spec::host::{HostPages, OutOfHostMemory, PAGE_BYTES};
use rand::RngCore;
use zerocopy::FromZeros;

use crate::AttemptError;

/// A prime, so that no two packets or pages a power of two apart hold the same bytes.
const BLOCK_BYTES: usize = 4093;

/// Fills `bytes` with one random block, repeated, and stamps each page with its number. That is
/// as fast as a copy and compresses well in a trace, yet misplaced data does not match.
pub fn fill(bytes: &mut [u8], seed: Seed) {
    let mut block = vec![0; BLOCK_BYTES.min(bytes.len())];
    seed.stream("data").fill_bytes(&mut block);
    for chunk in bytes.chunks_mut(BLOCK_BYTES) {
        chunk.copy_from_slice(&block[..chunk.len()]);
    }
    for (number, page) in (0u32..).zip(bytes.chunks_mut(PAGE_BYTES as usize)) {
        page.iter_mut().zip(number.to_le_bytes()).for_each(|(byte, stamp)| *byte ^= stamp);
    }
}

/// A buffer whose size the scenario chose, and which the host may refuse.
pub fn zeros(len: usize) -> Vec<u8> {
    u8::new_vec_zeroed(len).unwrap_or_else(|_| OutOfHostMemory { bytes: len as u64 }.unwind())
}

pub fn pattern(len: usize, seed: Seed) -> Vec<u8> {
    let mut bytes = zeros(len);
    fill(&mut bytes, seed);
    bytes
}

/// Copies pageable memory to the GPU, with no second copy of it on the host.
pub async fn upload(context: &Context, to: DevicePtr, from: &HostPages) -> CudaResult<()> {
    let op = Op::copy(context, to.into(), from.clone().into(), Extent::line(from.len() as u64))?;
    context.wait(&context.enqueue(&context.default_stream(), op).await?).await
}

pub async fn download(context: &Context, from: DevicePtr, len: usize) -> CudaResult<HostPages> {
    let pages = HostPages::new(zeros(len));
    let op = Op::copy(context, pages.clone().into(), from.into(), Extent::line(len as u64))?;
    context.wait(&context.enqueue(&context.default_stream(), op).await?).await?;
    Ok(pages)
}

pub fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word))
}

pub fn from_words(count: usize, words: impl Iterator<Item = u32>) -> Vec<u8> {
    let mut bytes = zeros(4 * count);
    bytes.as_chunks_mut().0.iter_mut().zip(words).for_each(|(to, word)| *to = word.to_le_bytes());
    bytes
}

pub fn compare(what: &str, got: &[u8], wanted: &[u8]) -> Result<(), AttemptError> {
    if got == wanted {
        return Ok(());
    }
    let mut wrong = got.iter().zip(wanted).enumerate().filter(|(_, (got, wanted))| got != wanted);
    Err(AttemptError::WrongData(match wrong.next() {
        Some((offset, (got_byte, wanted_byte))) => format!(
            "{what} is wrong in {} of {} bytes: byte {offset} is {got_byte:#04x}, not {wanted_byte:#04x}",
            wrong.count() + 1,
            got.len(),
        ),
        None => format!("{what} has {} bytes, not {}", got.len(), wanted.len()),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_packets_of_a_pattern_are_alike() {
        let bytes = pattern(256 << 10, Seed(1));
        let packets: std::collections::BTreeSet<_> = bytes.chunks(128).collect();
        assert_eq!(packets.len(), bytes.len() / 128);
    }

    #[test]
    fn a_mismatch_names_its_first_byte() {
        let Err(AttemptError::WrongData(text)) = compare("the sum", &[1, 2, 3], &[1, 6, 7]) else {
            panic!("the difference went unnoticed");
        };
        assert_eq!(text, "the sum is wrong in 2 of 3 bytes: byte 1 is 0x02, not 0x06");
    }
}
