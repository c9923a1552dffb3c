//! Hints about managed memory. That never leaves the host, so they are only kept, to be read back.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use egpusim_cuda::{Code, RegionKind, Result};
use egpusim_ffi::{Address, Handle, In, Process, entry, runtime_major};

use crate::memory::{ATTACH_GLOBAL, ATTACH_HOST, Location};
use crate::{check_flags, has_cuda_12_form, require};

const ATTACH_SINGLE: u32 = 4;
const HOST: i32 = -1;
const NOWHERE: i32 = -2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    ReadMostly,
    Preferred,
    AccessedBy(i32),
    Prefetched,
}

/// What was said of a range, in the order of saying: a place, or [`NOWHERE`] to take it back.
type History = Vec<(Range<u64>, i32)>;

#[derive(Default)]
struct Advice(RefCell<BTreeMap<Topic, History>>);

impl Advice {
    fn set(&self, topic: Topic, range: Range<u64>, place: i32) {
        let mut topics = self.0.borrow_mut();
        let history = topics.entry(topic).or_default();
        history.retain(|(old, _)| old.start < range.start || old.end > range.end);
        history.push((range, place));
    }

    /// The place that all of `range` agrees on.
    fn get(&self, topic: Topic, range: &Range<u64>) -> i32 {
        let topics = self.0.borrow();
        let history = topics.get(&topic).map_or(&[][..], Vec::as_slice);
        let at =
            |address| history.iter().rfind(|it| it.0.contains(&address)).map_or(NOWHERE, |it| it.1);
        let edges = history.iter().flat_map(|(old, _)| [old.start, old.end]);
        let agrees =
            edges.filter(|edge| range.contains(edge)).all(|edge| at(edge) == at(range.start));
        if agrees { at(range.start) } else { NOWHERE }
    }
}

/// Drops what was said of an earlier allocation at these addresses.
pub(crate) fn forget(process: &Process, range: Range<u64>) {
    for history in process.extension::<Advice>().0.borrow_mut().values_mut() {
        history.retain(|(old, _)| old.end <= range.start || old.start >= range.end);
    }
}

async fn managed(
    process: &Process,
    stream: Handle,
    address: Address,
    bytes: u64,
) -> Result<Range<u64>> {
    process.stream(stream).await?.0.call().await?;
    let region = process.runtime().region(address.on_device());
    require(region.is_some_and(|region| {
        let room = region.bytes - (address.value() - region.address.0);
        region.kind == RegionKind::Managed && bytes <= room
    }))?;
    Ok(address.value()..address.value() + bytes)
}

fn ordinal(process: &Process, place: Location) -> Result<i32> {
    Ok(place.device(process)?.map_or(HOST, |_| place.id))
}

#[entry(cuMemPrefetchAsync, cuMemPrefetchAsync_ptsz)]
async fn prefetch(
    process: &Process,
    address: Address,
    bytes: u64,
    device: i32,
    stream: Handle,
) -> Result<()> {
    prefetch_to(process, address, bytes, Location::of_ordinal(device), 0, stream).await
}

#[entry(
    cuMemPrefetchAsync_v2,
    cuMemPrefetchAsync_v2_ptsz,
    cudaMemPrefetchAsync_v2,
    cudaMemPrefetchAsync_v2_ptsz
)]
async fn prefetch_to(
    process: &Process,
    address: Address,
    bytes: u64,
    place: Location,
    flags: u32,
    stream: Handle,
) -> Result<()> {
    let place = ordinal(process, place)?;
    check_flags(flags, 0)?;
    let range = managed(process, stream, address, bytes).await?;
    process.extension::<Advice>().set(Topic::Prefetched, range, place);
    Ok(())
}

/// CUDA 13 gave this name the later signature. The registers that the earlier one uses are the
/// same: its device is the first half of `place`, and its stream is where the flags are.
#[entry(cudaMemPrefetchAsync, cudaMemPrefetchAsync_ptsz)]
async fn prefetch_either(
    process: &Process,
    address: Address,
    bytes: u64,
    place: Location,
    flags: u64,
    stream: Handle,
) -> Result<()> {
    match runtime_major() {
        12 => prefetch(process, address, bytes, place.kind, Handle(flags)).await,
        _ => prefetch_to(process, address, bytes, place, flags as u32, stream).await,
    }
}

#[entry(cuMemAdvise_v2, cudaMemAdvise_v2)]
async fn advise(
    process: &Process,
    address: Address,
    bytes: u64,
    advice: u32,
    place: Location,
) -> Result<()> {
    let (range, place) =
        (managed(process, Handle::NULL, address, bytes).await?, ordinal(process, place));
    let (topic, place) = match advice {
        1 => (Topic::ReadMostly, HOST),
        2 => (Topic::ReadMostly, NOWHERE),
        3 => (Topic::Preferred, place?),
        4 => (Topic::Preferred, NOWHERE),
        5 => (Topic::AccessedBy(place.clone()?), place?),
        6 => (Topic::AccessedBy(place?), NOWHERE),
        _ => return Err(Code::InvalidValue.into()),
    };
    process.extension::<Advice>().set(topic, range, place);
    Ok(())
}

/// Before CUDA 13 the place was an ordinal, which is where a location's first half is.
#[entry(cuMemAdvise, cudaMemAdvise)]
async fn advise_in_either_form(
    process: &Process,
    address: Address,
    bytes: u64,
    advice: u32,
    place: Location,
) -> Result<()> {
    let is_old = has_cuda_12_form(process);
    let place = if is_old { Location::of_ordinal(place.kind) } else { place };
    advise(process, address, bytes, advice, place).await
}

#[entry(cuMemRangeGetAttribute, cudaMemRangeGetAttribute)]
async fn recall(
    process: &Process,
    out: Address,
    out_bytes: usize,
    which: u32,
    address: Address,
    bytes: u64,
) -> Result<()> {
    let (range, advice) =
        (managed(process, Handle::NULL, address, bytes).await?, process.extension::<Advice>());
    require(out_bytes == 4 || (which == 3 && out_bytes > 0 && out_bytes.is_multiple_of(4)))?;
    let get = |topic| advice.get(topic, &range);
    let kind = |place| if place == NOWHERE { 0 } else { Location::of_ordinal(place).kind };
    let places = HOST..process.device_count() as i32;
    let values = match which {
        1 => vec![i32::from(get(Topic::ReadMostly) != NOWHERE)],
        2 | 6 => vec![get(Topic::Preferred)],
        3 => places.filter(|&place| get(Topic::AccessedBy(place)) == place).collect(),
        4 | 8 => vec![get(Topic::Prefetched)],
        5 => vec![kind(get(Topic::Preferred))],
        7 => vec![kind(get(Topic::Prefetched))],
        _ => return Err(Code::InvalidValue.into()),
    };
    out.output().set_all(values.into_iter().chain(std::iter::repeat(NOWHERE)).take(out_bytes / 4))
}

#[entry(cuMemRangeGetAttributes, cudaMemRangeGetAttributes)]
async fn recall_many(
    process: &Process,
    outs: In<Address>,
    out_bytes: In<usize>,
    which: In<u32>,
    count: usize,
    address: Address,
    bytes: u64,
) -> Result<()> {
    for i in 0..count {
        recall(process, outs.at(i)?, out_bytes.at(i)?, which.at(i)?, address, bytes).await?;
    }
    Ok(())
}

#[entry(
    cuStreamAttachMemAsync,
    cuStreamAttachMemAsync_ptsz,
    cudaStreamAttachMemAsync,
    cudaStreamAttachMemAsync_ptsz
)]
async fn attach(
    process: &Process,
    stream: Handle,
    address: Address,
    bytes: u64,
    flags: u32,
) -> Result<()> {
    require(matches!(flags, ATTACH_GLOBAL | ATTACH_HOST | ATTACH_SINGLE))?;
    managed(process, stream, address, bytes).await.map(drop)
}
