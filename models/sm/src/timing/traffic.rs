//! The whole grid's traffic to L2 and DRAM, from the sites' averages and their exact counts.
//!
//! Sites whose addresses overlap form a region, which is usually one array. Its size limits what
//! can miss: an SM reads a small table only once, and the chip reads a larger one only once.

use std::ops::Range;

use super::l2::{L2Contents, random_miss_share};
use super::site::Site;

/// Neighbouring addresses share an atomic unit in runs of this length, measured on an H100.
const ATOMIC_UNIT_BYTES: f64 = 512.0;

/// The caches, as one launch has them.
pub struct Caches<'a> {
    pub l1_bytes: f64,
    pub l2_bytes: f64,
    /// The SMs in use.
    pub sms: f64,
    pub contents: &'a L2Contents,
}

/// A site, scaled to the whole grid.
pub struct Use<'a> {
    pub site: &'a Site,
    pub executions: f64,
    pub is_cached_read: bool,
    pub is_read: bool,
    /// How many times longer blocks ran than they were observed, at least 1.
    pub stretch: f64,
}

#[derive(Default)]
struct Region {
    span: Range<u64>,
    stretch: f64,
    /// The work of L2 for loads that L1 can serve, and for all else.
    cached_bytes: f64,
    uncached_bytes: f64,
    /// What would be read and written if only neighbouring blocks shared data.
    own_bytes: [f64; 2],
    atomic_cycles: f64,
}

impl Region {
    fn bytes(&self) -> f64 {
        (self.span.end - self.span.start) as f64 * self.stretch
    }

    fn footprint(&self) -> f64 {
        self.own_bytes[0].max(self.own_bytes[1]).min(self.bytes())
    }
}

#[derive(Debug, Default)]
pub struct Traffic {
    pub l2_bytes: f64,
    pub dram_bytes: f64,
    /// Of the busiest atomic unit.
    pub atomic_cycles: f64,
    /// The share of what the sites were seen to read from L2 that L1 does not have after all,
    /// and the share that comes from DRAM.
    pub l2_share: f64,
    pub dram_share: f64,
    spans: Vec<Range<u64>>,
    footprint: f64,
    fetched_bytes: f64,
}

impl Traffic {
    pub fn new(uses: Vec<Use>, caches: &Caches) -> Self {
        let regions = regions(uses);
        let footprint = regions.iter().map(Region::footprint).sum();
        let mut traffic = Self { footprint, ..Self::default() };
        let (mut seen_reads, mut l2_reads, mut dram_reads) = (0.0, 0.0, 0.0);
        for region in regions {
            let bytes = region.bytes();
            let once_each = region.cached_bytes.min(bytes * caches.sms);
            let reads = if bytes <= caches.l1_bytes { once_each } else { region.cached_bytes };
            let cold = 1.0 - caches.contents.share_of(&region.span, footprint, caches.l2_bytes);
            let [written, read] = region.own_bytes.map(|own| {
                let again = (own - bytes).max(0.0) * random_miss_share(bytes, caches.l2_bytes);
                own.min(bytes) * cold + again
            });
            seen_reads += region.cached_bytes;
            l2_reads += reads;
            dram_reads += read;
            traffic.l2_bytes += reads + region.uncached_bytes;
            traffic.dram_bytes += read + written;
            traffic.fetched_bytes += region.footprint() * cold;
            let units = (bytes / ATOMIC_UNIT_BYTES).ceil().max(1.0);
            traffic.atomic_cycles = traffic.atomic_cycles.max(region.atomic_cycles / units);
            traffic.spans.push(region.span);
        }
        traffic.l2_share = if seen_reads > 0.0 { l2_reads / seen_reads } else { 1.0 };
        traffic.dram_share = (dram_reads / f64::max(seen_reads, 1.0)).min(1.0);
        traffic
    }

    pub fn leave_in(&self, contents: &mut L2Contents) {
        contents.add(&self.spans, self.footprint, self.fetched_bytes);
    }
}

fn regions(uses: Vec<Use>) -> Vec<Region> {
    let mut uses: Vec<_> =
        uses.into_iter().filter_map(|it| Some((it.site.span.clone()?, it))).collect();
    uses.sort_by_key(|(span, _)| span.start);
    let mut regions: Vec<Region> = Vec::new();
    for (span, Use { site, executions, is_cached_read, is_read, stretch }) in uses {
        let mut region = (regions.pop_if(|last| span.start < last.span.end))
            .unwrap_or(Region { span: span.clone(), ..Region::default() });
        region.span.end = region.span.end.max(span.end);
        region.stretch = region.stretch.max(stretch);
        let scale = executions / site.executions;
        let l2_bytes =
            if is_cached_read { &mut region.cached_bytes } else { &mut region.uncached_bytes };
        *l2_bytes += site.l2_bytes * scale;
        region.own_bytes[usize::from(is_read)] +=
            site.own_bytes * executions / site.own_executions.max(1.0);
        region.atomic_cycles += site.atomic_cycles * scale;
        regions.push(region);
    }
    regions
}
