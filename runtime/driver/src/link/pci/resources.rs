//! Sizing the GPU's BARs and finding room for them. I/O ports and the ROM are left unassigned.

use std::cmp::Reverse;
use std::ops::Range;

use egpusim_spec::host::BusAddr;
use egpusim_spec::pcie::bridge::{self, WINDOW_GRANULE};
use egpusim_spec::pcie::header::{self, BarFlags};
use egpusim_spec::pcie::resizable_bar;
use egpusim_spec::port::PortInfo;

use super::function::{Function, Setting};
use crate::link::{Bar, LinkError, Result};
use crate::{Cause, Note};

/// The index of the window on VRAM.
const VRAM_BAR: u8 = 1;

/// What one BAR needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Need {
    index: u8,
    /// A power of two, and so also its alignment.
    size: u64,
    flags: BarFlags,
}

/// BARs side by side in one window.
#[derive(Debug, PartialEq, Eq)]
struct Packing {
    placed: Vec<(Need, u64)>,
    /// What the bridges above must pass. Empty if there are no BARs.
    window: Range<u64>,
}

/// The resizable BAR capability's entry for [`VRAM_BAR`].
struct Resizing {
    control_offset: u16,
    control: u32,
    /// Bit `n` is set if size code `n` is supported.
    codes: u32,
}

/// Where the GPU's BARs go.
pub struct Layout {
    low: Packing,
    high: Packing,
    resize: Option<Setting>,
}

impl Layout {
    /// Gives the window on VRAM the largest size that there is room for.
    pub async fn plan(gpu: &Function, info: &PortInfo) -> Result<Self> {
        let wide_prefetchable = BarFlags::WIDE | BarFlags::PREFETCHABLE;
        let (mut high, low): (Vec<_>, _) = measure(gpu)
            .await?
            .into_iter()
            .partition(|need| need.flags.contains(wide_prefetchable));
        let low = pack(low, &info.low_window).map_err(|need| no_space(gpu, need))?;
        let resizing = find_resizing(gpu).await?;
        let vram = high.iter().position(|need| need.index == VRAM_BAR);
        let Some((resizing, vram)) = resizing.zip(vram) else {
            let high = pack(high, &info.high_window).map_err(|need| no_space(gpu, need))?;
            return Ok(Self { low, high, resize: None });
        };

        let largest = resizing.codes.ilog2();
        let mut unplaced = high[vram];
        for code in (0..=largest).rev().filter(|code| resizing.codes >> code & 1 == 1) {
            high[vram].size = resizable_bar::bytes(code);
            match pack(high.clone(), &info.high_window) {
                Ok(high) => {
                    if code < largest {
                        let text = format!("there is room for only {} MiB of BAR 1", 1u64 << code);
                        gpu.registers.port.note(Note::Saw(&text));
                    }
                    let control = resizing.control & !resizable_bar::SIZE_MASK
                        | code << resizable_bar::SIZE_SHIFT;
                    let resize = Some(Setting::Word(resizing.control_offset, control));
                    return Ok(Self { low, high, resize });
                }
                Err(need) => unplaced = need,
            }
        }
        Err(no_space(gpu, unplaced))
    }

    fn placed(&self) -> impl Iterator<Item = (Need, u64)> {
        self.low.placed.iter().chain(&self.high.placed).copied()
    }

    pub fn bar(&self, index: u8) -> Option<Bar> {
        let (need, address) = self.placed().find(|(need, _)| need.index == index)?;
        Some(Bar { address: BusAddr(address), size: need.size })
    }

    pub fn gpu_settings(&self) -> Vec<Setting> {
        let mut settings = Vec::from_iter(self.resize);
        for (need, address) in self.placed() {
            settings.push(Setting::Word(header::bar(need.index), address as u32));
            if need.flags.contains(BarFlags::WIDE) {
                settings.push(Setting::Word(header::bar(need.index + 1), (address >> 32) as u32));
            }
        }
        settings
    }

    /// Every bridge above the GPU passes the same two windows.
    pub fn bridge_settings(&self) -> [Setting; 4] {
        let word = |window: &Range<u64>| {
            if window.is_empty() { bridge::WINDOW_CLOSED } else { bridge::window_word(window) }
        };
        let high = &self.high.window;
        [
            Setting::Word(bridge::MEMORY_WINDOW, word(&self.low.window)),
            Setting::Word(bridge::PREFETCH_WINDOW, word(high)),
            Setting::Word(bridge::PREFETCH_BASE_UPPER, (high.start >> 32) as u32),
            Setting::Word(bridge::PREFETCH_LIMIT_UPPER, (high.end.saturating_sub(1) >> 32) as u32),
        ]
    }
}

/// Sizes each memory BAR by writing all ones and seeing which bits stay.
async fn measure(gpu: &Function) -> Result<Vec<Need>> {
    let registers = &gpu.registers;
    let mut needs = Vec::new();
    let mut indices = 0..header::BARS;
    while let Some(index) = indices.next() {
        registers.write(header::bar(index), u32::MAX).await;
        let low = registers.read(header::bar(index)).await?;
        let flags = BarFlags::from_bits_truncate(low);
        if flags.contains(BarFlags::IO) {
            registers.write(header::bar(index), 0).await;
            continue;
        }
        let mut mask = u64::from(low & !0xf);
        if flags.contains(BarFlags::WIDE) {
            let upper =
                indices.next().ok_or_else(|| registers.error("has half of a 64-bit BAR"))?;
            registers.write(header::bar(upper), u32::MAX).await;
            mask |= u64::from(registers.read_unchecked(header::bar(upper)).await) << 32;
        }
        if mask != 0 {
            needs.push(Need { index, size: 1 << mask.trailing_zeros(), flags });
        }
    }
    Ok(needs)
}

async fn find_resizing(gpu: &Function) -> Result<Option<Resizing>> {
    let Some(base) = gpu.resizable_bar else { return Ok(None) };
    let first = gpu.registers.read(base + resizable_bar::control(0)).await?;
    let entries = (first & resizable_bar::COUNT_MASK) >> resizable_bar::COUNT_SHIFT;
    for entry in 0..entries as u8 {
        let control_offset = base + resizable_bar::control(entry);
        let control = gpu.registers.read(control_offset).await?;
        if control & resizable_bar::INDEX_MASK == VRAM_BAR.into() {
            let sizes = gpu.registers.read(base + resizable_bar::sizes(entry)).await?;
            let codes = sizes >> resizable_bar::SIZES_SHIFT;
            return Ok((codes != 0).then_some(Resizing { control_offset, control, codes }));
        }
    }
    Ok(None)
}

/// Largest first, which leaves no gaps between powers of two. The error is the BAR with no room.
fn pack(mut needs: Vec<Need>, room: &Range<u64>) -> std::result::Result<Packing, Need> {
    needs.sort_by_key(|need| Reverse(need.size));
    let limit = room.end - room.end % WINDOW_GRANULE;
    let mut next = room.start.checked_next_multiple_of(WINDOW_GRANULE).unwrap_or(limit);
    let mut placed = Vec::new();
    for need in needs {
        let address = next.checked_next_multiple_of(need.size).ok_or(need)?;
        next = address.checked_add(need.size).filter(|&end| end <= limit).ok_or(need)?;
        placed.push((need, address));
    }
    let window =
        placed.first().map_or(0..0, |&(_, start)| start..next.next_multiple_of(WINDOW_GRANULE));
    Ok(Packing { placed, window })
}

fn no_space(gpu: &Function, need: Need) -> LinkError {
    let (bdf, Need { index, size, .. }) = (gpu.registers.bdf, need);
    let message =
        format!("there is no space for BAR {index} of {bdf}, which needs {} MiB", size >> 20);
    LinkError::new(Cause::TunnelFailed, message)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn needs(sizes: impl IntoIterator<Item = u64>) -> Vec<Need> {
        (0..)
            .zip(sizes)
            .map(|(index, size)| Need { index, size, flags: BarFlags::empty() })
            .collect()
    }

    #[test]
    fn bars_that_fill_the_window_exactly_fit_and_one_more_does_not() {
        let room = 1 << 32..(1 << 32) + (288 << 20);
        assert_eq!(pack(needs([32 << 20, 256 << 20]), &room).unwrap().window, room);
        assert_eq!(pack(needs([32 << 20, 256 << 20, 16]), &room).unwrap_err().index, 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn packed_bars_are_aligned_apart_and_inside_the_room(
            bits in prop::collection::vec(4u32..64, 1..6),
            start: u64,
            len: u64,
        ) {
            let room = start..start.saturating_add(len);
            if let Ok(Packing { placed, window }) = pack(needs(bits.iter().map(|bit| 1 << bit)), &room) {
                prop_assert!(room.start <= window.start && window.end <= room.end);
                let mut free_from = window.start;
                for (need, address) in placed {
                    prop_assert!(address >= free_from && address.is_multiple_of(need.size));
                    free_from = address + need.size;
                }
                prop_assert!(free_from <= window.end);
            }
        }
    }
}
