//! Texture and surface instructions. Headers and texels are read through the MMU, like any data.

use egpusim_spec::texture::{HEADER_BYTES, Header, Sampling};
use smallvec::SmallVec;

use super::access::{Landing, Target};
use super::{Cursor, Result, Stop};
use crate::FaultKind;
use crate::ir::{Detail, ImageOp, Instr, LANES, Lanes, Layout, Read, ReadKind, Space, lanes_of};
use crate::memory::Access;
use crate::memory::region::with_size;
use crate::texture::{self, Field, Lookup, Reader, Sampler, Taps, Texel};

/// Host memory is asked for in pieces of this size, which holds any texel.
const PIECE_BYTES: u32 = 16;

/// What one instruction has gathered so far.
#[derive(Default)]
struct Progress {
    results: [Lanes; 4],
    /// The last texel of each lane, and the lanes that have one.
    addresses: Lanes,
    reading: u32,
    /// Bus addresses whose data has not arrived.
    missing: Vec<u64>,
}

impl Cursor<'_, '_> {
    pub fn use_image(&mut self, pc: u32, op: ImageOp, mask: u32) -> Result {
        let instr = &self.setup.kernel.code[pc as usize];
        let (handles, lookups) = (self.lanes(instr.sources[0]), self.lookups(instr, op));
        let mut progress = Progress::default();
        let mut left = mask;
        while let Some(first) = lanes_of(left).next() {
            let sharing = lanes_of(left).filter(|&lane| handles[lane] == handles[first]);
            let lanes = sharing.fold(0, |lanes, lane| lanes | 1 << lane);
            left &= !lanes;
            if let Some(header) = self.header(handles[first], first, &mut progress.missing)? {
                self.apply(op, &header, (&lookups, lanes), &mut progress)?;
            }
        }
        if !progress.missing.is_empty() {
            return Err(self.park(progress.missing, PIECE_BYTES));
        }
        self.warp.reads.clear();
        for (&reg, values) in instr.destinations.iter().zip(&progress.results) {
            self.registers.write(reg, instr.ty, mask, values);
        }
        if let Some(trace) = self.block.trace.as_mut().filter(|_| progress.reading != 0) {
            trace.access(self.warp.index, pc, Space::Global, progress.reading, &progress.addresses);
        }
        Ok(())
    }

    /// Each lane's operands.
    fn lookups(&self, instr: &Instr, op: ImageOp) -> [Lookup; LANES] {
        let (mut lookups, mut sources) = ([Lookup::default(); LANES], instr.sources[1..].iter());
        let mut take = |field: Field, count: usize| {
            for (index, &source) in sources.by_ref().take(count).enumerate() {
                for (own, &value) in lookups.iter_mut().zip(&self.lanes(source)) {
                    *own.field(field, index) = value as u32;
                }
            }
        };
        let (layout, detail) = match op {
            ImageOp::Read(read) => (Some(read.layout), read.detail),
            ImageOp::Locate { layout, .. } => (Some(layout), Detail::Base),
            ImageOp::Size { .. } => (None, Detail::Given),
        };
        let axes = layout.map_or(0, Layout::axes);
        take(Field::Layer, layout.is_some_and(|it| it.layered).into());
        take(Field::At, axes);
        take(Field::Level, (detail == Detail::Given).into());
        take(Field::Gradients(axes), if detail == Detail::Gradients { 2 * axes } else { 0 });
        take(Field::Offsets, axes);
        lookups
    }

    /// None for the null handle, which reads as zeros, and while it is on its way from the host.
    fn header(
        &mut self,
        handle: u64,
        lane: usize,
        missing: &mut Vec<u64>,
    ) -> Result<Option<Header>> {
        if handle == 0 {
            return Ok(None);
        }
        let fault = |kind| Stop::fault(kind, lane, Some(handle));
        let (target, start) = self
            .locate(lane, (Space::Global, None), (handle, HEADER_BYTES as u32), Access::Read)
            .map_err(fault)?;
        let (mut bytes, asked) = ([0; HEADER_BYTES], missing.len());
        for (piece, at) in
            bytes.as_chunks_mut().0.iter_mut().zip((0..).step_by(PIECE_BYTES as usize))
        {
            *piece = self.piece((target, start + at), PIECE_BYTES, missing).to_le_bytes();
        }
        match Header::decode(&bytes) {
            _ if missing.len() > asked => Ok(None),
            None => Err(fault(FaultKind::InvalidImage)),
            header => Ok(header),
        }
    }

    /// Reads what [`Self::locate`] found. What has yet to cross the link reads as zero, and is noted.
    #[inline(always)]
    fn piece(&mut self, (target, offset): Landing, bytes: u32, missing: &mut Vec<u64>) -> Texel {
        if target == Target::Vram {
            let vram = self.global.vram;
            let high = if bytes > 8 { vram.load::<8>(offset + 8) } else { 0 };
            return Texel::from(high) << 64
                | Texel::from(with_size!(bytes, N => vram.load::<N>(offset)));
        }
        let mut word = |at: u64| self.get(0, (target, offset + at), bytes.min(8));
        let (Some(low), Some(high)) = (word(0), if bytes > 8 { word(8) } else { Some(0) }) else {
            missing.push(offset - offset % u64::from(PIECE_BYTES));
            return 0;
        };
        Texel::from(high) << 64 | Texel::from(low)
    }

    fn apply(
        &mut self,
        op: ImageOp,
        header: &Header,
        (lookups, lanes): (&[Lookup; LANES], u32),
        progress: &mut Progress,
    ) -> Result {
        let (image, [first, second, ..]) = (&header.image, &mut progress.results);
        match op {
            ImageOp::Read(read) if texture::suits(image, read.layout) => {
                return self.sample(read, header, (lookups, lanes), progress);
            }
            ImageOp::Read(_) => {}
            ImageOp::Locate { bytes, boundary, .. } => {
                for lane in lanes_of(lanes) {
                    let found = texture::locate(image, &lookups[lane], (bytes.into(), boundary));
                    let address = found.map_err(|kind| Stop::fault(kind, lane, None))?;
                    (first[lane], second[lane]) = (address.unwrap_or(0), address.is_some().into());
                }
            }
            ImageOp::Size { axis, of_surface } => lanes_of(lanes).for_each(|lane| {
                first[lane] = texture::size(image, axis, lookups[lane].level, of_surface).into();
            }),
        }
        Ok(())
    }

    fn sample(
        &mut self,
        read: Read,
        header: &Header,
        (lookups, lanes): (&[Lookup; LANES], u32),
        progress: &mut Progress,
    ) -> Result {
        let (sampler, reader) = (Sampler::new(header), Reader::new(header));
        let (bytes, channels) = (header.image.texel_bytes(), usize::from(header.image.channels));
        let filters = read.kind == ReadKind::Sample && header.sampling.contains(Sampling::LINEAR);
        let (mut taps, mut texels) = (Taps::new(), SmallVec::<[(Texel, u32); 16]>::new());
        let has_shortcut = sampler.has_shortcut(read);
        for lane in lanes_of(lanes) {
            if has_shortcut && let Some(address) = sampler.sole_texel(read.kind, &lookups[lane]) {
                let texel = self.texel(read.site, (address, bytes), lane, progress)?;
                for channel in 0..channels {
                    progress.results[channel][lane] = reader.whole(texel, channel, filters).into();
                }
                continue;
            }
            taps.clear();
            texels.clear();
            sampler.find(read, &lookups[lane], &mut taps);
            for tap in taps.iter() {
                let texel = match tap.address {
                    Some(address) => self.texel(read.site, (address, bytes), lane, progress)?,
                    None => reader.border,
                };
                texels.push((texel, tap.weight));
            }
            let results = progress.results.iter_mut().map(|values| &mut values[lane]);
            let count = if matches!(read.kind, ReadKind::Gather(_)) { 4 } else { channels };
            for (index, result) in results.take(count).enumerate() {
                *result = u64::from(match (read.kind, &texels[..]) {
                    (_, []) => break,
                    (ReadKind::Gather(channel), _) => {
                        reader.convert(texels[index].0, channel.into())
                    }
                    (_, &[(texel, _)]) => reader.whole(texel, index, filters),
                    (_, texels) => reader.blend(texels, index),
                });
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn texel(
        &mut self,
        site: u32,
        (address, bytes): (u64, u32),
        lane: usize,
        progress: &mut Progress,
    ) -> Result<Texel> {
        let extent = self.core.tlb.sites()[site as usize];
        let place = if extent.covers(address, bytes.into()) {
            (Target::Vram, extent.target + (address - extent.base))
        } else {
            self.locate(lane, (Space::Global, Some(site)), (address, bytes), Access::Read)
                .map_err(|kind| Stop::fault(kind, lane, Some(address)))?
        };
        progress.addresses[lane] = address;
        progress.reading |= 1 << lane;
        Ok(self.piece(place, bytes, &mut progress.missing))
    }
}
