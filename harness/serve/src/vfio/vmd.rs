//! The one function that the guest's own bus shows, and where its BARs lead.
//!
//! It is a doorway and no part of the simulated hardware, so it takes no time and has no faults.

use std::ops::Range;

use egpusim_spec::host::BusAddr;
use egpusim_spec::port::Bdf;

use crate::vfio::Windows;
use crate::vfio::protocol::CONFIG_REGION;

const CONFIG_BYTES: usize = 4096;
const BARS: usize = 0x10;
const BAR_IS_64_BIT_PREFETCHABLE: u64 = 0xc;
const BAR_TYPE_BITS: u64 = 0xf;

const CONFIG_BAR: u32 = 0;
const LOW_BAR: u32 = 2;
const HIGH_BAR: u32 = 4;

/// It has no PCI Express capability, or Linux would give it an IOMMU group of its own.
///
/// Each word that is not zero: its offset, its value, and the bits that can be written.
const WORDS: [(usize, u32, u32); 9] = [
    // With this model, Linux gives each function below an interrupt of its own.
    (0x00, 0x28c0_8086, 0),
    (0x04, 0x0010_0000, 0x0546),
    // A RAID controller, as real ones are.
    (0x08, 0x0104_0000, 0),
    (0x34, 0x80, 0),
    (0x3c, 0, 0xff),
    // VMCONFIG, whose bit 1 lets the functions' own MSIs through.
    (0x44, 0, 0x2),
    // MSI-X, which is never used: one vector, with its table and pending bits in the high BAR.
    (0x80, 0x0000_0011, 0xc000_0000),
    (0x84, HIGH_BAR, 0),
    (0x88, 0x1000 | HIGH_BAR, 0),
];

pub struct Vmd {
    windows: Windows,
    config: Vec<u8>,
    writable: Vec<u8>,
}

/// Where an access to a region goes.
pub enum Target {
    /// The VMD's own configuration space.
    Own(Range<usize>),
    Config {
        function: Bdf,
        offset: u16,
    },
    Memory(BusAddr),
}

impl Vmd {
    pub fn new(windows: Windows) -> Self {
        let mut vmd =
            Self { windows, config: vec![0; CONFIG_BYTES], writable: vec![0; CONFIG_BYTES] };
        for (offset, value, writable) in WORDS {
            vmd.config[offset..][..4].copy_from_slice(&value.to_le_bytes());
            vmd.writable[offset..][..4].copy_from_slice(&writable.to_le_bytes());
        }
        for bar in [CONFIG_BAR, LOW_BAR, HIGH_BAR] {
            let (bytes, mask) = (bar_bytes(bar), !(vmd.region_size(bar) - 1));
            let kind = if bar == LOW_BAR { 0 } else { BAR_IS_64_BIT_PREFETCHABLE };
            vmd.config[bytes.clone()].copy_from_slice(&kind.to_le_bytes()[..bytes.len()]);
            vmd.writable[bytes.clone()].copy_from_slice(&mask.to_le_bytes()[..bytes.len()]);
        }
        vmd
    }

    pub fn region_size(&self, region: u32) -> u64 {
        match region {
            CONFIG_BAR => self.windows.config,
            LOW_BAR => self.windows.low,
            HIGH_BAR => self.windows.high,
            CONFIG_REGION => CONFIG_BYTES as u64,
            _ => 0,
        }
    }

    /// `None` if the bytes are not within the region, or span two words of a function's space.
    pub fn decode(&self, region: u32, offset: u64, len: usize) -> Option<Target> {
        offset.checked_add(len as u64).filter(|&end| len > 0 && end <= self.region_size(region))?;
        Some(match region {
            CONFIG_REGION => Target::Own(offset as usize..offset as usize + len),
            CONFIG_BAR if offset as usize % 4 + len > 4 => return None,
            CONFIG_BAR => Target::Config {
                function: Bdf((offset >> 12) as u16),
                offset: offset as u16 & 0xfff,
            },
            // The guest gives out these addresses as they are, with no translation.
            bar => {
                let (bytes, mut value) = (bar_bytes(bar), [0; 8]);
                value[..bytes.len()].copy_from_slice(&self.config[bytes]);
                Target::Memory(BusAddr(u64::from_le_bytes(value) & !BAR_TYPE_BITS) + offset)
            }
        })
    }

    pub fn read(&self, bytes: Range<usize>) -> &[u8] {
        &self.config[bytes]
    }

    pub fn write(&mut self, bytes: Range<usize>, data: &[u8]) {
        for (at, byte) in bytes.zip(data) {
            self.config[at] = self.config[at] & !self.writable[at] | byte & self.writable[at];
        }
    }
}

fn bar_bytes(bar: u32) -> Range<usize> {
    let start = BARS + 4 * bar as usize;
    start..start + if bar == LOW_BAR { 4 } else { 8 }
}
