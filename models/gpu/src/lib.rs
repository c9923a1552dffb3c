//! An NVIDIA GPU behind its PCIe function.
//!
//! The GSP and each channel are small sequential programs, written as `async` tasks over one
//! shared `Board`. They read everything through the MMU, from VRAM or by DMA. An idle task
//! keeps its state on the board, so an idle GPU can be copied. No firmware runs,
//! and there is no graphics engine. docs/gpu.md lists what we had to invent.

mod aperture;
mod bars;
mod board;
mod channel;
mod config;
mod dma;
mod engines;
mod exception;
mod falcon;
mod fault;
mod gpu;
mod gsp;
mod host_order;
mod interrupts;
mod mmu;
mod pacing;
mod power;
mod recorded;
pub mod records;
mod registers;
mod repeats;
mod taint;
mod task;
mod tenant;
mod thermal;
mod vbios;
mod vram;

pub use config::{Config, Identity, Model};
pub use fault::Fault;
pub use gpu::{Gpu, Probe};
pub use recorded::{RecordedKernel, RecordedKernels};
