//! A kernel's accesses to host memory, which cross the link as requests.

use std::collections::{BTreeMap, BTreeSet};

use super::HostRequest;

/// No request crosses a boundary of this size.
pub const LINE_BYTES: u64 = 128;

/// Names a read by its block, its warp and its place among the warp's reads.
#[derive(Clone, Copy)]
pub struct ReadId {
    pub block: u64,
    pub warp: usize,
    pub index: usize,
}

impl ReadId {
    fn pack(self) -> u64 {
        self.block << 24 | (self.warp as u64) << 19 | self.index as u64
    }

    pub fn unpack(id: u64) -> Self {
        Self { block: id >> 24, warp: (id >> 19) as usize % 32, index: id as usize % (1 << 19) }
    }
}

#[derive(Debug)]
struct Read {
    bus_address: u64,
    bytes: u64,
    /// [`AtomicLog::writes`] when it was asked for.
    asked_at: u64,
    data: Option<Vec<u8>>,
}

/// What a warp has asked for on behalf of the instruction at which it is parked.
#[derive(Debug, Default)]
pub struct Reads {
    reads: Vec<Read>,
    are_for_atomic: bool,
}

impl Reads {
    pub fn clear(&mut self) {
        self.reads.clear();
        self.are_for_atomic = false;
    }

    /// Drops what a plain load asked for, since the log does not keep that up to date.
    pub fn begin_atomic(&mut self) {
        if !std::mem::replace(&mut self.are_for_atomic, true) {
            self.reads.clear();
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.reads.iter().any(|read| read.data.is_none())
    }

    pub fn complete(&mut self, index: usize, data: &[u8]) {
        if let Some(read) = self.reads.get_mut(index).filter(|read| read.bytes == data.len() as u64)
        {
            read.data = Some(data.into());
        }
    }

    /// The little-endian value at `bus_address`, if it has arrived.
    pub fn value(&self, bus_address: u64, bytes: u32, log: &AtomicLog) -> Option<u64> {
        let bytes = u64::from(bytes);
        let covers = |read: &&Read| {
            read.bus_address <= bus_address && bus_address + bytes <= read.bus_address + read.bytes
        };
        let read = self.reads.iter().rev().find(covers)?;
        let data = read.data.as_ref()?;
        let byte = |address: u64| match log.bytes.get(&address) {
            Some(&(written_at, byte)) if written_at > read.asked_at => byte,
            _ => data[(address - read.bus_address) as usize],
        };
        let addresses = bus_address..bus_address + bytes;
        Some(addresses.rev().fold(0, |value, at| value << 8 | u64::from(byte(at))))
    }

    /// Asks for `bytes` at each address, with one request for each line.
    pub fn ask(
        &mut self,
        (mut addresses, bytes): (Vec<u64>, u32),
        (block, warp): (u64, usize),
        log: &AtomicLog,
        requests: &mut Vec<HostRequest>,
    ) {
        self.are_for_atomic &= addresses.iter().all(|&address| log.watches(address));
        addresses.sort_unstable();
        for line in addresses.chunk_by(|a, b| a / LINE_BYTES == b / LINE_BYTES) {
            let (bus_address, bytes) = (line[0], line[line.len() - 1] - line[0] + u64::from(bytes));
            let id = ReadId { block, warp, index: self.reads.len() }.pack();
            requests.push(HostRequest::Read { id, bus_address, bytes: bytes as u32 });
            self.reads.push(Read { bus_address, bytes, asked_at: log.writes, data: None });
        }
    }
}

/// Posts a write, as part of the one before if it follows on from that in the same line.
pub fn post_write(requests: &mut Vec<HostRequest>, address: u64, bytes: &[u8]) {
    match requests.last_mut() {
        Some(HostRequest::Write { bus_address, data })
            if *bus_address + data.len() as u64 == address
                && !address.is_multiple_of(LINE_BYTES) =>
        {
            data.extend(bytes);
        }
        _ => requests.push(HostRequest::Write { bus_address: address, data: bytes.into() }),
    }
}

/// What kernels have written to the lines of host memory that the grid's atomics use.
///
/// The host has no PCIe atomics, so an atomic is a read and then a write. The read is brought up to
/// date from this log before it is used, which serialises it with every other access of the GPU's.
#[derive(Debug, Default)]
pub struct AtomicLog {
    lines: BTreeSet<u64>,
    writes: u64,
    /// By address, with the count of `writes` at which each was written.
    bytes: BTreeMap<u64, (u64, u8)>,
}

impl AtomicLog {
    pub fn watch(&mut self, bus_address: u64) {
        self.lines.insert(bus_address / LINE_BYTES);
    }

    fn watches(&self, bus_address: u64) -> bool {
        self.lines.contains(&(bus_address / LINE_BYTES))
    }

    pub fn is_watching(&self) -> bool {
        !self.lines.is_empty()
    }

    /// Takes note of a write within one line.
    pub fn record(&mut self, bus_address: u64, bytes: &[u8]) {
        if self.watches(bus_address) {
            self.writes += 1;
            self.bytes.extend((bus_address..).zip(bytes.iter().map(|&byte| (self.writes, byte))));
        }
    }

    /// For when no warp holds or awaits a read.
    pub fn clear(&mut self) {
        self.lines.clear();
        self.bytes.clear();
    }
}
