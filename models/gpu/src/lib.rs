//! An NVIDIA GPU behind its PCIe function.
//!
//! The GSP and each channel are small sequential programs, written as `async` tasks over one
//! shared `Board`. They read everything through the MMU, from VRAM or by DMA. No firmware runs,
//! and there is no graphics engine. docs/gpu.md lists what we had to invent.

mod ailment;
mod board;
mod channel;
mod config;
mod dma;
mod engines;
mod falcon;
mod fault;
mod gpu;
mod gsp;
mod mmu;
mod power;
pub mod records;
mod registers;
mod task;
mod thermal;
mod vbios;
mod vram;

pub use ailment::Ailment;
pub use board::HostClock;
pub use config::{Config, Identity, Model};
pub use gpu::{Gpu, Probe};
