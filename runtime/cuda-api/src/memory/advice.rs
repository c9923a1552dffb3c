//! Hints about managed memory. That never leaves the host, so they are only kept, to be read back.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use egpusim_cuda::{Code, RegionKind, Result, require};
use egpusim_ffi::{Handle, In, Process, Void, entry};

use crate::check_flags;
use crate::groups::Span;
use crate::memory::Location;
use crate::nvidia::*;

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

async fn managed(process: &Process, stream: Handle, span: Span) -> Result<Range<u64>> {
    let Span { start: address, bytes } = span;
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

#[entry(cuMemPrefetchAsync, cudaMemPrefetchAsync_cuda12, _ptsz)]
async fn prefetch(process: &Process, span: Span, device: i32, stream: Handle) -> Result {
    prefetch_to(process, span, Location::of_ordinal(device), 0, stream).await
}

#[entry(cuMemPrefetchAsync_v2, cudaMemPrefetchAsync_v2, cudaMemPrefetchAsync, _ptsz)]
async fn prefetch_to(
    process: &Process,
    span: Span,
    place: Location,
    flags: u32,
    stream: Handle,
) -> Result {
    let place = ordinal(process, place)?;
    check_flags(flags, 0)?;
    let range = managed(process, stream, span).await?;
    process.extension::<Advice>().set(Topic::Prefetched, range, place);
    Ok(())
}

#[entry(cuMemAdvise_v2, cudaMemAdvise_v2, cudaMemAdvise)]
async fn advise(process: &Process, span: Span, advice: u32, place: Location) -> Result {
    let range = managed(process, Handle::NULL, span).await?;
    let place = ordinal(process, place);
    let (topic, place) = match advice {
        CU_MEM_ADVISE_SET_READ_MOSTLY => (Topic::ReadMostly, HOST),
        CU_MEM_ADVISE_UNSET_READ_MOSTLY => (Topic::ReadMostly, NOWHERE),
        CU_MEM_ADVISE_SET_PREFERRED_LOCATION => (Topic::Preferred, place?),
        CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION => (Topic::Preferred, NOWHERE),
        CU_MEM_ADVISE_SET_ACCESSED_BY => (Topic::AccessedBy(place.clone()?), place?),
        CU_MEM_ADVISE_UNSET_ACCESSED_BY => (Topic::AccessedBy(place?), NOWHERE),
        _ => return Err(Code::InvalidValue.into()),
    };
    process.extension::<Advice>().set(topic, range, place);
    Ok(())
}

#[entry(cuMemAdvise, cudaMemAdvise_cuda12)]
async fn advise_on(process: &Process, span: Span, advice: u32, device: i32) -> Result {
    advise(process, span, advice, Location::of_ordinal(device)).await
}

#[entry(cuMemRangeGetAttribute, cudaMemRangeGetAttribute)]
async fn recall(process: &Process, out: Void, out_bytes: usize, which: u32, span: Span) -> Result {
    let range = managed(process, Handle::NULL, span).await?;
    let advice = process.extension::<Advice>();
    let is_list = which == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY;
    require(out_bytes == 4 || (is_list && out_bytes > 0 && out_bytes.is_multiple_of(4)))?;
    let get = |topic| advice.get(topic, &range);
    let kind = |topic| match get(topic) {
        NOWHERE => CU_MEM_LOCATION_TYPE_INVALID as i32,
        place => Location::of_ordinal(place).kind as i32,
    };
    let places = HOST..process.device_count() as i32;
    let values = match which {
        CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY => vec![i32::from(get(Topic::ReadMostly) != NOWHERE)],
        CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION
        | CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID => vec![get(Topic::Preferred)],
        CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY => {
            places.filter(|&place| get(Topic::AccessedBy(place)) == place).collect()
        }
        CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION
        | CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID => vec![get(Topic::Prefetched)],
        CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE => vec![kind(Topic::Preferred)],
        CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE => {
            vec![kind(Topic::Prefetched)]
        }
        _ => return Err(Code::InvalidValue.into()),
    };
    out.output().set_all(values.into_iter().chain(std::iter::repeat(NOWHERE)).take(out_bytes / 4))
}

#[entry(cuMemRangeGetAttributes, cudaMemRangeGetAttributes)]
async fn recall_many(
    process: &Process,
    outs: In<Void>,
    out_bytes: In<usize>,
    which: In<u32>,
    count: usize,
    span: Span,
) -> Result {
    for i in 0..count {
        recall(process, outs.at(i)?, out_bytes.at(i)?, which.at(i)?, span).await?;
    }
    Ok(())
}

#[entry(cuStreamAttachMemAsync, cudaStreamAttachMemAsync, _ptsz)]
async fn attach(process: &Process, stream: Handle, span: Span, flags: u32) -> Result {
    require(matches!(flags, CU_MEM_ATTACH_GLOBAL | CU_MEM_ATTACH_HOST | CU_MEM_ATTACH_SINGLE))?;
    managed(process, stream, span).await.map(drop)
}
