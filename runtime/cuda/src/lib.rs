//! The CUDA core: contexts, memory, streams, events and modules.
#![allow(dead_code, unused_variables)]

mod error;

use std::time::Duration;

use egpusim_spec::host::HostPages;
pub use error::{Code, Error, Result};

/// An address that kernels can use. Add bytes to it with `+`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DevicePtr(pub u64);

impl std::ops::Add<u64> for DevicePtr {
    type Output = Self;
    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

/// `Runtime::new(driver, assembler)`.
#[derive(Clone)]
pub struct Runtime {}

impl Runtime {
    pub fn device_count(&self) -> usize {
        todo!()
    }
    /// Fails, with a cause, unless the GPU is usable now.
    pub async fn create_context(&self, gpu: usize) -> Result<Context> {
        todo!()
    }
}

/// Pinned host memory, which kernels can also reach.
#[derive(Clone)]
pub struct Pinned {
    /// Where kernels and copies find it.
    pub address: DevicePtr,
    /// The bytes.
    pub pages: HostPages,
}

#[derive(Clone)]
pub struct Stream {}
#[derive(Clone, Default)]
pub struct Event {}
impl Event {
    pub fn new() -> Self {
        todo!()
    }
}
#[derive(Clone)]
pub struct Module {}
impl Module {
    pub fn function(&self, name: &str) -> Result<Function> {
        todo!()
    }
}
#[derive(Clone)]
pub struct Function {}
impl Function {
    pub fn info(&self) -> &egpusim_spec::program::KernelInfo {
        todo!()
    }
    /// Lays out one value for each parameter, refusing a wrong count or size.
    pub fn pack(&self, values: &[&[u8]]) -> Result<Vec<u8>> {
        todo!()
    }
}

/// The size of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
}

/// One address space on one GPU. Dropping the last clone frees all it holds.
#[derive(Clone)]
pub struct Context {}

impl Context {
    pub async fn allocate(&self, bytes: u64) -> Result<DevicePtr> {
        todo!()
    }
    pub async fn free(&self, address: DevicePtr) -> Result<()> {
        todo!()
    }
    pub async fn allocate_pinned(&self, bytes: usize) -> Result<Pinned> {
        todo!()
    }
    pub async fn free_pinned(&self, address: DevicePtr) -> Result<()> {
        todo!()
    }
    /// Pageable, on the default stream; returns when done.
    pub async fn upload(&self, to: DevicePtr, data: &[u8]) -> Result<()> {
        todo!()
    }
    /// Pageable, on the default stream; returns when done.
    pub async fn download(&self, from: DevicePtr, bytes: usize) -> Result<Vec<u8>> {
        todo!()
    }
    /// Queues a copy between any two of device and pinned memory.
    pub async fn copy(
        &self,
        stream: &Stream,
        to: DevicePtr,
        from: DevicePtr,
        bytes: u64,
    ) -> Result<()> {
        todo!()
    }
    /// Queues a memset.
    pub async fn fill(&self, stream: &Stream, to: DevicePtr, value: u8, bytes: u64) -> Result<()> {
        todo!()
    }
    pub async fn load_module(&self, sources: &[&str]) -> Result<Module> {
        todo!()
    }
    pub async fn launch(
        &self,
        stream: &Stream,
        function: &Function,
        shape: Shape,
        arguments: &[u8],
    ) -> Result<()> {
        todo!()
    }
    /// Queues a load that lasts `duration` at the boost clock. `intensity` is 0 to 1.
    pub async fn burn(&self, stream: &Stream, duration: Duration, intensity: f64) -> Result<()> {
        todo!()
    }
    pub fn default_stream(&self) -> Stream {
        todo!()
    }
    /// A stream that does not wait for the default one.
    pub async fn create_stream(&self) -> Result<Stream> {
        todo!()
    }
    pub async fn record(&self, stream: &Stream, event: &Event) -> Result<()> {
        todo!()
    }
    pub async fn wait_event(&self, stream: &Stream, event: &Event) -> Result<()> {
        todo!()
    }
    pub async fn elapsed(&self, start: &Event, end: &Event) -> Result<Duration> {
        todo!()
    }
    pub async fn synchronize_event(&self, event: &Event) -> Result<()> {
        todo!()
    }
    pub async fn synchronize_stream(&self, stream: &Stream) -> Result<()> {
        todo!()
    }
    pub async fn synchronize(&self) -> Result<()> {
        todo!()
    }
    /// Frees everything and clears the sticky error, as `cudaDeviceReset` does.
    pub async fn reset(&self) -> Result<()> {
        todo!()
    }
    /// Frees everything, and waits until that is done.
    pub async fn destroy(&self) {
        todo!()
    }
}
