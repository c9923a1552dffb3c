//! The three windows onto VRAM: BAR1, the instance BAR and PRAMIN.

use egpusim_spec::nvidia::mmu::{FaultType, Location};
use egpusim_spec::nvidia::regs::*;

use crate::board::Board;
use crate::vram::Vram;

/// What a BAR's offsets mean.
#[derive(Clone, Copy, Debug, Default)]
pub struct Aperture {
    /// Its block register, if software has written that.
    pub block: Option<u32>,
    /// Its top table. With none, offsets are VRAM addresses.
    root: Option<u64>,
}

impl Aperture {
    /// False if the instance block is not in VRAM.
    pub fn set_block(&mut self, block: u32, vram: &Vram) -> bool {
        let directory = (u64::from(block & 0xfff_ffff) << 12) + INSTANCE_PAGE_DIRECTORY;
        let is_virtual = block & BLOCK_IS_VIRTUAL != 0;
        if is_virtual && (block >> 28 & 3 != 0 || !vram.holds(directory, 8)) {
            return false;
        }
        *self =
            Self { block: Some(block), root: is_virtual.then(|| vram.word(directory) & !0xfff) };
        true
    }

    /// Takes the GSP's tables, unless software has made its own choice.
    pub fn offer(&mut self, root: u64) {
        if self.block.is_none() {
            self.root = Some(root);
        }
    }
}

/// Why an offset in a window shows no VRAM.
pub enum Gap {
    PastTheEnd,
    Unmapped(FaultType),
    HostMemory,
}

pub fn is_window(bar: u8, offset: u64) -> bool {
    bar != REGISTER_BAR || PRAMIN.contains(&offset)
}

/// The VRAM address that an offset in a window shows, and how many of `len` bytes follow it there.
pub fn resolve(board: &mut Board, bar: u8, offset: u64, len: usize) -> Result<(u64, usize), Gap> {
    let Board { registers, mmu, vram, taint, .. } = board;
    let (address, len) = if bar == REGISTER_BAR {
        ((u64::from(registers.window & 0xff_ffff) << 16) + offset - PRAMIN.start, len)
    } else if let Some(root) = registers.apertures[usize::from(bar != VRAM_BAR)].root {
        let page = mmu.translate_for_cpu(vram, taint, root, offset).map_err(Gap::Unmapped)?;
        let Location::Vram(start) = page.location else { return Err(Gap::HostMemory) };
        let within = offset - page.base;
        (start + within, len.min((page.bytes - within) as usize))
    } else {
        (offset, len)
    };
    if vram.holds(address, len as u64) { Ok((address, len)) } else { Err(Gap::PastTheEnd) }
}
