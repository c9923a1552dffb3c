//! Copies and memsets: checking their bounds, and choosing who moves the bytes.

use egpusim_driver::gpu::{Area, Command, Direction, Extent, HostArea, Transfer};
use egpusim_spec::host::HostPages;

use crate::context::WeakContext;
use crate::op::Action;
use crate::runtime::zeroed;
use crate::{Code, Context, DevicePtr, Op, Result};

/// Where one end of a copy starts.
#[derive(Clone, Debug)]
pub enum Memory {
    /// In device, pinned or managed memory.
    At(DevicePtr),
    /// At this offset in host memory that the GPU never sees: it is staged through pinned buffers.
    Pageable(HostPages, usize),
}

/// One end of a copy.
#[derive(Clone, Debug)]
pub struct Rows {
    /// The first byte.
    pub start: Memory,
    /// From one row to the next. It does not matter for a single row.
    pub pitch: u64,
}

impl From<DevicePtr> for Rows {
    fn from(address: DevicePtr) -> Self {
        Self { start: Memory::At(address), pitch: 0 }
    }
}

impl From<HostPages> for Rows {
    fn from(pages: HostPages) -> Self {
        Self { start: Memory::Pageable(pages, 0), pitch: 0 }
    }
}

/// Rows of host memory, known to lie inside their pages.
#[derive(Clone)]
pub(crate) struct HostRows {
    pages: HostPages,
    offset: usize,
    pitch: u64,
    /// Where the GPU sees them, if they are pinned.
    address: Option<DevicePtr>,
}

enum End {
    Device(WeakContext, Area),
    Host(HostRows),
}

impl HostRows {
    fn area(&self) -> HostArea {
        match self.address {
            Some(DevicePtr(address)) => HostArea::Mapped(Area { address, pitch: self.pitch }),
            None => HostArea::Pageable {
                pages: self.pages.clone(),
                offset: self.offset,
                pitch: self.pitch,
            },
        }
    }

    fn row(&self, row: u64, width: u64) -> std::ops::Range<usize> {
        let start = self.offset + (row * self.pitch) as usize;
        start..start + width as usize
    }

    pub fn fill(&self, pattern: [u8; 4], extent: Extent) {
        for row in 0..extent.rows {
            self.pages.fill_with(self.row(row, extent.width), |bytes| {
                for word in bytes.chunks_mut(4) {
                    word.copy_from_slice(&pattern[..word.len()]);
                }
            });
        }
    }

    pub fn copy_from(&self, from: &Self, extent: Extent) {
        for row in 0..extent.rows {
            // The two may be the same pages, which cannot be borrowed twice.
            let bytes = from.pages.part(from.row(row, extent.width)).to_vec();
            self.pages.write(self.row(row, extent.width).start, &bytes);
        }
    }
}

/// From the first byte of the first row to the last byte of the last.
fn span(extent: Extent, pitch: u64) -> Result<u64> {
    if extent.rows > 1 && !extent.fits_engine(pitch) {
        return Err(Code::InvalidPitchValue.into());
    }
    extent.span(pitch).ok_or_else(|| Code::InvalidValue.into())
}

impl Op {
    /// Describes a copy. Pageable memory is read or written when the stream gets to it.
    pub fn copy(context: &Context, to: Rows, from: Rows, extent: Extent) -> Result<Op> {
        context.status()?;
        if extent.is_empty() {
            return Ok(Op::nothing());
        }
        let transfer = |direction, host: &HostRows, device| Transfer {
            direction,
            host: host.area(),
            device,
            extent,
        };
        let made_by = |owner: WeakContext, transfer: Transfer| {
            if owner.is(&context.0) {
                Action::Transfer(transfer)
            } else {
                Action::Relay(vec![(owner, transfer.into())])
            }
        };
        Ok(Op(match (resolve(context, to, extent)?, resolve(context, from, extent)?) {
            (End::Host(to), End::Host(from)) => Action::HostCopy { to, from, extent },
            (End::Device(owner, to), End::Host(from)) => {
                made_by(owner, transfer(Direction::Upload, &from, to))
            }
            (End::Host(to), End::Device(owner, from)) => {
                made_by(owner, transfer(Direction::Download, &to, from))
            }
            (End::Device(target, to), End::Device(source, from)) => {
                if target.is(&context.0) && source.is(&context.0) {
                    return Ok(Command::Copy { to, from, extent }.into());
                }
                let pages = HostPages::new(zeroed(extent.bytes() as usize)?);
                let between = HostRows { pages, offset: 0, pitch: extent.width, address: None };
                Action::Relay(vec![
                    (source, transfer(Direction::Download, &between, from).into()),
                    (target, transfer(Direction::Upload, &between, to).into()),
                ])
            }
        }))
    }

    /// Describes a memset with a `pattern` of one, two or four bytes. The extent is in bytes.
    pub fn fill(
        context: &Context,
        to: DevicePtr,
        pitch: u64,
        pattern: &[u8],
        extent: Extent,
    ) -> Result<Op> {
        context.status()?;
        if extent.is_empty() {
            return Ok(Op::nothing());
        }
        let element_bytes = pattern.len() as u64;
        let aligned = (to.0 | pitch | extent.width).is_multiple_of(element_bytes);
        if !matches!(element_bytes, 1 | 2 | 4) || !aligned {
            return Err(Code::InvalidValue.because("a memset must cover whole, aligned elements"));
        }
        let pattern = std::array::from_fn(|index| pattern[index % pattern.len()]);
        match resolve(context, Rows { start: Memory::At(to), pitch }, extent)? {
            End::Host(to) => Ok(Op(Action::HostFill { to, pattern, extent })),
            End::Device(owner, to) if owner.is(&context.0) => {
                let (value, element_bytes) = (u32::from_le_bytes(pattern), element_bytes as u8);
                Ok(Command::Fill { to, extent, value, element_bytes }.into())
            }
            End::Device(..) => Err(Code::InvalidValue.because("the memory is another context's")),
        }
    }
}

fn resolve(context: &Context, Rows { start, pitch }: Rows, extent: Extent) -> Result<End> {
    let span = span(extent, pitch)?;
    match start {
        Memory::At(address) => {
            let region = context.runtime().region_holding(address, span)?;
            let offset = (address.0 - region.address.0) as usize;
            Ok(match region.host {
                Some(pages) => End::Host(HostRows { pages, offset, pitch, address: Some(address) }),
                None => End::Device(region.owner, Area { address: address.0, pitch }),
            })
        }
        Memory::Pageable(pages, offset) => {
            if pages.len().checked_sub(offset).is_none_or(|left| (left as u64) < span) {
                return Err(Code::InvalidValue.because("the host buffer is too short"));
            }
            Ok(End::Host(HostRows { pages, offset, pitch, address: None }))
        }
    }
}
