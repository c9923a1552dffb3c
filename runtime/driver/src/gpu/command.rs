//! Work for a channel as plain data, and its encoding as methods.

use std::rc::Rc;

use egpusim_spec::nvidia::fifo::{Addressing, MethodHeader};
use egpusim_spec::nvidia::method::{compute, copy, host};
use egpusim_spec::nvidia::qmd::{QMD_BYTES, Qmd};
use egpusim_spec::program::{ARGUMENTS_OFFSET, DriverConstants};
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use super::Error;
use crate::encoding;

/// The copy engine's lengths are 32 bits wide, so a longer line goes in pieces of this size.
const LONGEST_LINE: u64 = 1 << 31;

/// Rows of memory in an address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Area {
    /// The first byte.
    pub address: u64,
    /// From one row to the next.
    pub pitch: u64,
}

/// The size of a copy or a fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// The bytes in a row.
    pub width: u64,
    pub rows: u64,
}

/// Work that the GPU does with no help from the host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// An unchecked copy.
    Copy { to: Area, from: Area, extent: Extent },
    /// A memset with the low 1, 2 or 4 bytes of `value`.
    Fill { to: Area, extent: Extent, value: u32, element_bytes: u8 },
    /// A kernel.
    Launch(#[serde(with = "encoding::shared")] Rc<Launch>),
    /// Keeps every multiprocessor busy. At an `intensity` of 1 the card draws its power limit.
    Burn { cycles: u64, intensity: f64 },
    /// A library call's work, encoded in whole words.
    Routine(#[serde(with = "encoding::shared")] Rc<[u8]>),
    /// Must follow any change to code that has run.
    InvalidateCode,
    /// Nothing but its fence.
    Timestamp,
}

/// One launch of a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// The address of the kernel's descriptor.
    pub program: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Static and dynamic together.
    pub shared_bytes: u32,
    #[serde(with = "encoding::constants")]
    pub constants: DriverConstants,
    /// It goes before kernels with a lower number.
    pub priority: u8,
    /// Packed.
    pub arguments: Vec<u8>,
}

impl Launch {
    /// CUDA's limit.
    pub const MAX_ARGUMENT_BYTES: usize = 32_764;
}

impl Area {
    /// The same rows, from this row and column on.
    pub fn at(self, row: u64, column: u64) -> Self {
        let offset = row.wrapping_mul(self.pitch).wrapping_add(column);
        Self { address: self.address.wrapping_add(offset), ..self }
    }
}

impl Extent {
    /// One row.
    pub fn line(bytes: u64) -> Self {
        Self { width: bytes, rows: 1 }
    }

    /// Whether it covers nothing.
    pub fn is_empty(self) -> bool {
        self.width == 0 || self.rows == 0
    }

    /// How much it covers.
    pub fn bytes(self) -> u64 {
        self.width.saturating_mul(self.rows)
    }

    /// From its first byte to its last, unless that overflows.
    pub fn span(self, pitch: u64) -> Option<u64> {
        self.rows.saturating_sub(1).checked_mul(pitch)?.checked_add(self.width)
    }

    /// Whether the copy engine's 32-bit fields can describe it.
    pub fn fits_engine(self, pitch: u64) -> bool {
        let narrow = [self.rows, pitch].iter().all(|&field| field < LONGEST_LINE);
        self.width < 1 << 40 && (self.rows <= 1 || narrow && self.width <= pitch)
    }

    /// Pieces of at most `limit` bytes, each whole rows or part of one, with their row and column.
    pub fn pieces(self, limit: u64) -> impl Iterator<Item = (u64, u64, Self)> {
        let rows_each = (limit / self.width.max(1)).max(1);
        (0..self.rows).step_by(rows_each as usize).flat_map(move |row| {
            (0..self.width).step_by(limit as usize).map(move |column| {
                let (width, rows) = (self.width - column, self.rows - row);
                (row, column, Self { width: width.min(limit), rows: rows.min(rows_each) })
            })
        })
    }
}

/// Where a submission's fence is written, and its value.
#[derive(Clone, Copy)]
pub(super) struct Semaphore {
    pub address: u64,
    pub payload: u32,
}

/// One submission's bytes: any QMD and constants, then its pushbuffer.
pub(super) struct Encoded {
    pub bytes: Vec<u8>,
    pub pushbuffer_offset: usize,
}

impl Command {
    pub(super) fn check(&self) -> Result<(), Error> {
        let is_sound = match self {
            Self::Copy { to, from, extent } => {
                !extent.is_empty() && extent.fits_engine(to.pitch) && extent.fits_engine(from.pitch)
            }
            Self::Fill { to, extent, element_bytes, .. } => {
                matches!(element_bytes, 1 | 2 | 4) && extent.fits_engine(to.pitch)
            }
            Self::Launch(launch) => launch.arguments.len() <= Launch::MAX_ARGUMENT_BYTES,
            Self::Routine(bytes) => {
                bytes.len().is_multiple_of(4)
                    && (4..=Launch::MAX_ARGUMENT_BYTES).contains(&bytes.len())
            }
            _ => true,
        };
        if is_sound { Ok(()) } else { Err(Error::invalid("the GPU cannot take that command")) }
    }

    /// Encodes it to lie at `address`. With `checksum`, a copy's fence carries its CRC-32.
    pub(super) fn encode(&self, address: u64, fence: Semaphore, checksum: bool) -> Encoded {
        let bytes = match self {
            Self::Launch(launch) => launch.encode(address),
            _ => Vec::with_capacity(128),
        };
        let mut out = Encoded { pushbuffer_offset: bytes.len(), bytes };
        match *self {
            Self::Copy { to, from, extent } if checksum => {
                out.checked_copy(to, from, extent, fence)
            }
            _ => {
                out.work(self, address);
                out.release(fence);
            }
        }
        out
    }
}

impl Launch {
    /// The QMD, then constant buffer 0.
    fn encode(&self, address: u64) -> Vec<u8> {
        let qmd = Qmd {
            grid: self.grid,
            block: self.block,
            shared_bytes: self.shared_bytes,
            program_address: self.program,
            constants_address: address + QMD_BYTES as u64,
            priority: self.priority,
            ..Qmd::default()
        };
        let mut bytes = qmd.encode().to_vec();
        bytes.resize(QMD_BYTES + DriverConstants::OFFSET, 0);
        bytes.extend(self.constants.as_bytes());
        bytes.resize(QMD_BYTES + ARGUMENTS_OFFSET, 0);
        bytes.extend(&self.arguments);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    }
}

fn high(value: u64) -> u32 {
    (value >> 32) as u32
}

impl Encoded {
    fn methods(&mut self, addressing: Addressing, subchannel: u32, method: u32, data: &[u32]) {
        let header = MethodHeader { addressing, subchannel, method, count: data.len() as u32 };
        self.bytes.extend([header.encode()].iter().chain(data).flat_map(|word| word.to_le_bytes()));
    }

    fn copy(&mut self, method: u32, data: &[u32]) {
        self.methods(Addressing::Incrementing, copy::SUBCHANNEL, method, data);
    }

    fn compute(&mut self, method: u32, data: &[u32]) {
        self.methods(Addressing::Fixed, compute::SUBCHANNEL, method, data);
    }

    fn work(&mut self, command: &Command, address: u64) {
        match *command {
            Command::Copy { to, from, extent } => {
                for (column, piece) in engine_pieces(extent) {
                    self.dma(to.at(0, column), from.at(0, column), piece, copy::Launch::COPY);
                }
            }
            Command::Fill { to, extent, value, element_bytes } => {
                let components = copy::fill_components(element_bytes.into());
                self.copy(copy::SET_REMAP_CONST_A, &[value, 0, components]);
                for (column, piece) in engine_pieces(extent) {
                    let elements =
                        Extent { width: piece.width / u64::from(element_bytes), ..piece };
                    let flags = copy::Launch::COPY | copy::Launch::REMAP;
                    self.dma(to.at(0, column), to, elements, flags);
                }
            }
            Command::Launch(_) => {
                self.compute(compute::SEND_PCAS_A, &[(address >> 8) as u32]);
                self.compute(compute::SEND_SIGNALING_PCAS2_B, &[compute::SCHEDULE]);
            }
            Command::Burn { cycles, intensity } => {
                let percent = (intensity.clamp(0.0, 1.0) * 100.0).round() as u32;
                self.compute(compute::BUILT_IN_DATA, &[cycles as u32, high(cycles), percent]);
                self.compute(compute::BUILT_IN_LAUNCH, &[compute::BuiltIn::Burn as u32]);
            }
            Command::Routine(ref bytes) => {
                let words = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
                self.compute(compute::BUILT_IN_DATA, &words.collect::<Vec<_>>());
                self.compute(compute::BUILT_IN_LAUNCH, &[compute::BuiltIn::Routine as u32]);
            }
            Command::InvalidateCode => {
                self.compute(
                    compute::INVALIDATE_SHADER_CACHES,
                    &[compute::INVALIDATE_INSTRUCTIONS],
                );
            }
            Command::Timestamp => {}
        }
    }

    fn dma(&mut self, to: Area, from: Area, extent: Extent, mut flags: copy::Launch) {
        let ends = [high(from.address), from.address as u32, high(to.address), to.address as u32];
        let shape = [from.pitch, to.pitch, extent.width, extent.rows].map(|field| field as u32);
        self.copy(copy::OFFSET_IN_UPPER, [ends, shape].as_flattened());
        flags.set(copy::Launch::MULTI_LINE, extent.rows != 1);
        self.copy(copy::LAUNCH_DMA, &[flags.bits()]);
    }

    fn checked_copy(&mut self, to: Area, from: Area, extent: Extent, fence: Semaphore) {
        use copy::Launch as Flags;
        self.copy(
            copy::SET_SEMAPHORE_A,
            &[high(fence.address), fence.address as u32, fence.payload],
        );
        let ending = Flags::FLUSH | Flags::RELEASE_FOUR_WORDS | Flags::CHECKSUM | Flags::INTERRUPT;
        self.dma(to, from, extent, Flags::COPY | ending);
    }

    fn release(&mut self, Semaphore { address, payload }: Semaphore) {
        let flags = host::Semaphore::WAIT_FOR_IDLE | host::Semaphore::TIMESTAMP;
        let execute = host::Operation::Release as u32 | flags.bits();
        let semaphore = [address as u32, high(address), payload, 0, execute];
        self.methods(Addressing::Incrementing, host::SUBCHANNEL, host::SEM_ADDR_LO, &semaphore);
        self.methods(Addressing::Incrementing, host::SUBCHANNEL, host::NON_STALL_INTERRUPT, &[0]);
    }
}

/// Each piece that the engine is given, with its first column. Only a single line can be too long.
fn engine_pieces(extent: Extent) -> impl Iterator<Item = (u64, Extent)> {
    let pieces = Extent::line(extent.width).pieces(LONGEST_LINE);
    pieces.map(move |(_, column, piece)| (column, Extent { rows: extent.rows, ..piece }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_whole_rows_or_parts_of_one() {
        let pieces = |width, rows| {
            let all = Extent { width, rows }.pieces(10);
            all.map(|(row, column, piece)| (row, column, piece.width, piece.rows))
                .collect::<Vec<_>>()
        };
        assert_eq!(pieces(4, 5), [(0, 0, 4, 2), (2, 0, 4, 2), (4, 0, 4, 1)]);
        assert_eq!(pieces(13, 2), [(0, 0, 10, 1), (0, 10, 3, 1), (1, 0, 10, 1), (1, 10, 3, 1)]);
        assert_eq!(pieces(0, 3), []);
    }
}
