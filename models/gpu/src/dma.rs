//! Transfers to and from host memory that are under way.
//!
//! A copy's data goes straight between the link and VRAM, and its CRC is taken in passing.

use std::collections::BTreeMap;

use crc32fast::Hasher;
use egpusim_pcie::{DmaError, Request, Transfer, TransferId};
use egpusim_spec::host::BusAddr;
use egpusim_spec::nvidia::sensors::Engine;

use crate::engines::Engines;
use crate::taint::{Spread, Taint};
use crate::task::{Task, TaskId};
use crate::vram::Vram;

/// The GPU's end of a transfer.
#[derive(Clone, Debug)]
pub enum Store {
    Buffer(Vec<u8>),
    /// From this address on. The range has been checked.
    Vram(u64),
}

/// What a task asks for.
#[derive(Clone, Debug)]
pub struct Order {
    pub to_host: bool,
    pub address: BusAddr,
    pub len: u64,
    pub store: Store,
    /// The engine whose copy this is a part of.
    pub engine: Option<Engine>,
}

impl Order {
    pub fn read(address: BusAddr, len: usize) -> Self {
        let store = Store::Buffer(vec![0; len]);
        Self { to_host: false, address, len: len as u64, store, engine: None }
    }

    pub fn write(address: BusAddr, data: Vec<u8>) -> Self {
        let len = data.len() as u64;
        Self { to_host: true, address, len, store: Store::Buffer(data), engine: None }
    }
}

/// A transfer, until its owner collects it.
#[derive(Clone, Debug)]
pub struct Job {
    owner: TaskId,
    order: Order,
    /// Of a copy's bytes so far.
    pub crc: Hasher,
    result: Option<Result<(), DmaError>>,
    /// Whether what it read has a wrong bit: for VRAM, only the bytes that come next.
    is_corrupt: bool,
}

impl Job {
    /// What was read, unless it went to VRAM.
    pub fn into_bytes(self) -> Vec<u8> {
        match self.order.store {
            Store::Buffer(bytes) => bytes,
            Store::Vram(_) => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Dma {
    jobs: BTreeMap<TransferId, Job>,
    started: u64,
    /// What the endpoint has not been told yet.
    pub requests: Vec<Request>,
    /// Zeros, for a transfer that was cancelled.
    blank: Vec<u8>,
}

impl Dma {
    pub fn start(&mut self, owner: TaskId, order: Order, is_misled: bool) -> TransferId {
        self.started += 1;
        let id = TransferId(self.started);
        let Order { to_host, address, len, engine, .. } = order;
        let transfer = Transfer { id, address, len, is_payload: engine.is_some(), is_misled };
        self.requests.push(if to_host {
            Request::Write(transfer)
        } else {
            Request::Read(transfer)
        });
        self.jobs
            .insert(id, Job { owner, order, crc: Hasher::new(), result: None, is_corrupt: false });
        id
    }

    /// Stops all of a task's transfers.
    pub fn cancel(&mut self, owner: TaskId) {
        for (id, job) in self.jobs.extract_if(.., |_, job| job.owner == owner) {
            if job.result.is_none() {
                self.requests.push(Request::Cancel(id));
            }
        }
    }

    /// Notes how a transfer ended, and says who waits for it and how many bytes of VRAM it moved.
    pub fn finish(
        &mut self,
        id: TransferId,
        result: Result<(), DmaError>,
    ) -> Option<(TaskId, u64)> {
        let job = self.jobs.get_mut(&id)?;
        job.result = Some(result);
        let is_vram = matches!(job.order.store, Store::Vram(_));
        Some((job.owner, if is_vram { job.order.len } else { 0 }))
    }

    fn collect(&mut self, id: TransferId) -> Option<Result<Job, DmaError>> {
        let result = self.jobs.get(&id)?.result?;
        self.jobs.remove(&id).map(|job| result.map(|()| job))
    }

    pub fn corrupt(&mut self, id: TransferId, taint: &mut Taint) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.is_corrupt = true;
        if matches!(job.order.store, Store::Buffer(_)) {
            taint.spread_to(Spread::Data);
        }
    }

    pub fn accept(
        &mut self,
        id: TransferId,
        offset: u64,
        data: &[u8],
        vram: &mut Vram,
        engines: &mut Engines,
        taint: &mut Taint,
    ) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        match &mut job.order.store {
            Store::Buffer(bytes) => bytes[offset as usize..][..data.len()].copy_from_slice(data),
            Store::Vram(start) => {
                let at = *start + offset;
                vram.write(at, data.len()).copy_from_slice(data);
                taint.write(at..at + data.len() as u64, std::mem::take(&mut job.is_corrupt));
            }
        }
        if let Some(engine) = job.order.engine {
            job.crc.update(data);
            engines.advance(engine, data.len() as u64);
        }
    }

    pub fn supply<'a>(
        &'a mut self,
        id: TransferId,
        offset: u64,
        len: usize,
        vram: &'a mut Vram,
        engines: &mut Engines,
    ) -> &'a [u8] {
        // The endpoint may ask once more before it hears that a transfer was cancelled.
        let Some(job) = self.jobs.get_mut(&id) else {
            self.blank.resize(len, 0);
            return &self.blank;
        };
        let data = match &job.order.store {
            Store::Buffer(bytes) => &bytes[offset as usize..][..len],
            Store::Vram(start) => vram.read(start + offset, len),
        };
        if let Some(engine) = job.order.engine {
            job.crc.update(data);
            engines.advance(engine, len as u64);
        }
        data
    }
}

impl Task {
    pub fn start(&self, order: Order) -> TransferId {
        self.with(|board| board.dma.start(self.id, order, board.taint.is_misled(self.id)))
    }

    pub async fn collect(&self, id: TransferId) -> Result<Job, DmaError> {
        self.wait_for(|board| board.dma.collect(id)).await
    }

    pub async fn read_host(&self, address: BusAddr, len: usize) -> Result<Vec<u8>, DmaError> {
        let job = self.collect(self.start(Order::read(address, len))).await?;
        if job.is_corrupt {
            self.with(|board| match self.id {
                // Once it knows where its queues are, nothing that it reads is an address.
                TaskId::Gsp if board.gsp.has_queues() => board.taint.spread_to(Spread::Driver),
                task => board.taint.mislead(task),
            });
        }
        Ok(job.into_bytes())
    }

    /// Nothing that the GPU sends afterwards can pass this write.
    pub async fn write_host(&self, address: BusAddr, data: Vec<u8>) -> Result<(), DmaError> {
        self.collect(self.start(Order::write(address, data))).await.map(drop)
    }
}
