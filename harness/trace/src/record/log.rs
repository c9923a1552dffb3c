//! Turns records and accesses into entries, and decides which are kept.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use egpusim_machine::records::pcie;
use egpusim_sim::{Kind, Observer, Record, Time};
use egpusim_spec::host::{BusAddr, HostPages, OutOfHostMemory, PAGE_BYTES};
use egpusim_spec::port::PortId;
use egpusim_testbed::Report;
use memmap2::MmapMut;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::traffic::Traffic;
use crate::access::Access;
use crate::mappings::{Mapping, Mappings};
use crate::records::{COUNTER, PACKETS_SKIPPED, TRAFFIC};
use crate::{Class, Detail, Entry, EntryKind, Verdict};

/// Enough for a boot or a recovery, and a few megabytes at most.
const PACKETS_AFTER_AN_EVENT: u64 = 20_000;
/// Memory is recorded in pieces, so that a reader needs little of its own.
const PIECE_BYTES: usize = 1 << 20;
const PAGE: usize = PAGE_BYTES as usize;

/// Where entries go.
pub trait Sink {
    fn put(&mut self, entry: &Entry);
}

pub struct Log<S> {
    pub sink: S,
    detail: Detail,
    /// By address, of which one constant may have several.
    kinds: FxHashMap<*const Kind, Rc<EntryKind>>,
    /// The last entry's buffers, to be used again.
    spare: (Vec<u64>, Vec<u8>),
    latest: Time,
    packets_since_event: u64,
    traffic: BTreeMap<u8, Traffic>,
    mappings: Mappings<Recorded>,
    tickets: u64,
    /// Whether a program may write to mapped memory at any time, unknown to the driver.
    pub watches_cpu: bool,
}

/// What the trace has of a mapping.
struct Recorded {
    /// Each page's hash, or `None` once it has been written to.
    hashes: Vec<Option<u64>>,
    /// The bytes that a replay will have, where the CPU is watched.
    copy: Option<MmapMut>,
}

impl<S: Sink> Log<S> {
    pub fn new(sink: S, detail: Detail) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self {
            sink,
            detail,
            kinds: FxHashMap::default(),
            spare: Default::default(),
            latest: Time::ZERO,
            packets_since_event: 0,
            traffic: BTreeMap::new(),
            mappings: Mappings::default(),
            tickets: 0,
            watches_cpu: false,
        }))
    }

    pub fn wants_accesses(&self) -> bool {
        self.detail > Detail::Events
    }

    pub fn next_ticket(&mut self) -> u64 {
        self.tickets += 1;
        self.tickets
    }

    pub fn access(&mut self, time: Time, port: PortId, access: &Access<'_>) {
        match *access {
            Access::CpuWrite { address, data } => {
                self.written(time, port, address, data, |address, data| Access::CpuWrite {
                    address,
                    data,
                });
            }
            Access::DeviceWrite { address, data } => {
                self.written(time, port, address, data, |address, data| Access::DeviceWrite {
                    address,
                    data,
                });
            }
            Access::Unmap { address } => {
                self.mappings.0.remove(&(port, address));
                self.put_access(time, port, access);
            }
            Access::CpuRead { address, len, .. } | Access::Checksum { address, len, .. } => {
                self.catch_up(time, port, address, len);
                self.put_access(time, port, access);
            }
            _ => self.put_access(time, port, access),
        }
    }

    /// Follows a new mapping, which a replay will take to hold zeros.
    pub fn follow(
        &mut self,
        port: PortId,
        address: BusAddr,
        pages: HostPages,
        range: Range<usize>,
    ) {
        let len = range.len();
        let hashes = vec![Some(xxh3_64(&[0; PAGE])); len.div_ceil(PAGE)];
        let zeros = || {
            MmapMut::map_anon(len)
                .unwrap_or_else(|_| OutOfHostMemory { bytes: len as u64 }.unwind())
        };
        let kept = Recorded { hashes, copy: self.watches_cpu.then(zeros) };
        self.mappings.0.insert((port, address), Mapping { pages, range, kept });
    }

    /// Records what the program has written to a range since the trace last had it.
    fn catch_up(&mut self, time: Time, port: PortId, address: BusAddr, len: usize) {
        let Some((mapping, part)) = self.mappings.find(port, address, len) else { return };
        if mapping.kept.copy.is_some() {
            // The program may be writing still, and the trace and the copy must agree.
            let bytes = mapping.pages.part(mapping.in_pages(&part)).to_vec();
            self.seen(time, port, address, &bytes);
        }
    }

    /// Records bytes that have been read, unless the trace has them already.
    fn seen(&mut self, time: Time, port: PortId, address: BusAddr, bytes: &[u8]) {
        let Some((mapping, part)) = self.mappings.find(port, address, bytes.len()) else { return };
        if mapping.kept.copy.as_ref().is_some_and(|copy| *bytes != copy[part]) {
            self.written(time, port, address, bytes, |address, data| Access::Contents {
                address,
                data,
            });
        }
    }

    /// Records those pages of a range that are not as the trace has them.
    pub fn publish(&mut self, time: Time, port: PortId, address: BusAddr, len: usize) {
        let Some((mapping, part)) = self.mappings.find(port, address, len) else { return };
        let (base, pages) = (BusAddr(address.0 - part.start as u64), mapping.pages.clone());
        let bytes = &pages.bytes()[mapping.range.clone()];
        let runs = changed_runs(bytes, part, &mut mapping.kept.hashes);
        if let Some(copy) = &mut mapping.kept.copy {
            for run in &runs {
                copy[run.clone()].copy_from_slice(&bytes[run.clone()]);
            }
        }
        for run in runs {
            let (address, data) = (base + run.start as u64, &bytes[run]);
            self.put_access(time, port, &Access::Contents { address, data });
        }
    }

    /// Adds the counters and the verdict.
    pub fn end(&mut self, report: &Report) {
        for (gpu, traffic) in std::mem::take(&mut self.traffic) {
            self.put_traffic(gpu, Some(traffic).filter(Traffic::moved_anything));
        }
        let time = self.latest;
        for (counter, &count) in &report.counters {
            self.put(time, 0, &COUNTER, &[count], counter.to_string().as_bytes());
        }
        let put =
            |kind, values: &[u64], text: &str| self.put(time, 0, kind, values, text.as_bytes());
        Verdict::of(report).encode(report.digest.0, put);
    }

    fn written<'a>(
        &mut self,
        time: Time,
        port: PortId,
        address: BusAddr,
        data: &'a [u8],
        access: fn(BusAddr, &'a [u8]) -> Access<'a>,
    ) {
        if let Some((mapping, part)) = self.mappings.find(port, address, data.len()) {
            mapping.kept.hashes[part.start / PAGE..part.end.div_ceil(PAGE)].fill(None);
            if let Some(copy) = &mut mapping.kept.copy {
                copy[part.clone()].copy_from_slice(&data[..part.len()]);
            }
        }
        for (offset, piece) in (0..).step_by(PIECE_BYTES).zip(data.chunks(PIECE_BYTES)) {
            self.put_access(time, port, &access(address + offset, piece));
        }
    }

    fn put_access(&mut self, time: Time, port: PortId, access: &Access<'_>) {
        access.encode(|kind, values, bytes| self.put(time, port.0, kind, values, bytes));
    }

    fn count_dma(&mut self, record: &Record<'_>, to_host: bool, bytes: u64) {
        let done = self.traffic.entry(record.unit).or_default().add(record.time, to_host, bytes);
        self.put_traffic(record.unit, done);
    }

    fn put_traffic(&mut self, gpu: u8, traffic: Option<Traffic>) {
        if let Some(traffic) = traffic {
            self.put(traffic.end, gpu, &TRAFFIC, &traffic.values(), &[]);
        }
    }

    fn admits(&mut self, class: Class, time: Time) -> bool {
        match (class, self.detail) {
            (Class::Packet | Class::Access, Detail::Events) => false,
            (Class::Packet, Detail::Accesses) => false,
            (Class::Packet, Detail::Standard) => {
                self.packets_since_event += 1;
                self.packets_since_event <= PACKETS_AFTER_AN_EVENT
            }
            (Class::Notable | Class::Violation, Detail::Standard) => {
                let seen = std::mem::take(&mut self.packets_since_event);
                if seen > PACKETS_AFTER_AN_EVENT {
                    self.put(time, 0, &PACKETS_SKIPPED, &[seen - PACKETS_AFTER_AN_EVENT], &[]);
                }
                true
            }
            _ => true,
        }
    }

    fn put(&mut self, time: Time, gpu: u8, kind: &'static Kind, values: &[u64], detail: &[u8]) {
        let kind = self.kinds.entry(kind).or_insert_with(|| Rc::new(kind.into())).clone();
        if !self.admits(kind.class, time) {
            return;
        }
        if kind.class >= Class::Activity {
            self.latest = self.latest.max(time);
        }
        let (own_values, own_detail) = std::mem::take(&mut self.spare);
        let mut entry = Entry { time, gpu, kind, values: own_values, detail: own_detail };
        values.clone_into(&mut entry.values);
        detail.clone_into(&mut entry.detail);
        self.sink.put(&entry);
        self.spare = (entry.values, entry.detail);
    }
}

impl<S: Sink> Observer for Log<S> {
    fn observe(&mut self, record: &Record<'_>) {
        let &Record { time, unit, kind, values, detail } = record;
        match (*kind, values) {
            (pcie::DMA_READ, &[address]) => {
                self.count_dma(record, false, detail.len() as u64);
                // A replay must have the bytes in place before the instant of the read.
                let before = Time::from_picos(time.as_picos().saturating_sub(1));
                self.seen(before, PortId(unit), BusAddr(address), detail);
            }
            (pcie::DMA_WRITE, &[address]) => {
                self.count_dma(record, true, detail.len() as u64);
                let write = Access::DeviceWrite { address: BusAddr(address), data: detail };
                self.access(time, PortId(unit), &write);
            }
            _ => self.put(time, unit, kind, values, detail),
        }
    }
}

/// The pages under `part` whose hashes have changed, joined into pieces.
fn changed_runs(bytes: &[u8], part: Range<usize>, hashes: &mut [Option<u64>]) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    let pages = part.start / PAGE..part.end.div_ceil(PAGE);
    for (index, known) in pages.clone().zip(&mut hashes[pages]) {
        let page = index * PAGE..bytes.len().min((index + 1) * PAGE);
        let hash = xxh3_64(&bytes[page.clone()]);
        if known.replace(hash) == Some(hash) {
            continue;
        }
        match runs.last_mut() {
            Some(run) if run.end == page.start && run.len() < PIECE_BYTES => run.end = page.end,
            _ => runs.push(page),
        }
    }
    runs
}
