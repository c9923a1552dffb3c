//! Checks the addresses of an access, and finds them in the host's memory.

use std::mem::offset_of;
use std::ops::Range;

use egpusim_codegen::Width::{W32, W64};
use egpusim_codegen::{Address, Area, Cond, Count, Int, Pinned, Value};

use super::integer::Alu;
use super::operands::{Emitter, Vectors, width_of};
use super::{behind, field, in_frame, in_seat};
use crate::interpreter::Row;
use crate::ir::{self, Instr, LANES, Space, Special};
use crate::jit::frame::{Reach, Tables};
use crate::jit::plan::place_of;
use crate::jit::shapes::Affine;
use crate::memory::padded::MARGIN_BYTES;

/// Accesses further apart than this are checked apart, since they may well lie in different pages.
const MOST_GROUPED_BYTES: i32 = 1 << 16;

/// Where the lanes' bytes are.
pub enum Located {
    /// Those of the first lane of each span, and the distance from each lane's to the next's.
    Affine([Address; 2], i64),
    /// So far beyond an address. Every lane's can be read, also if it does not run.
    Scattered(Address, Vectors),
}

/// What one check covers: some accesses of one size, at constant distances from one address.
#[derive(Clone)]
pub struct Check {
    /// That of the first.
    pub site: u32,
    /// From the least offset to the end of the furthest access.
    pub offsets: Range<i32>,
}

/// The check for each of some instructions that is an access.
pub fn group(code: &[Instr], is_wary: impl Fn(usize) -> bool) -> Vec<Option<Check>> {
    let mut checks: Vec<Option<Check>> = Vec::new();
    let mut open: Vec<usize> = Vec::new();
    let mut leaders = Vec::new();
    for (at, instr) in code.iter().enumerate() {
        let (mut leader, bytes) = (at, instr.access_bytes() as i32);
        checks.push(place_of(instr).map(|place| Check {
            site: place.site,
            offsets: place.offset..place.offset.saturating_add(bytes),
        }));
        if let (Some(place), Some(own), false) = (place_of(instr), checks[at].clone(), is_wary(at))
        {
            let merged = |other: usize| {
                let (first, theirs) = (&code[other], &checks[other].as_ref()?.offsets);
                let is_alike =
                    (first.sources[0], first.op.only_reads(), first.access_bytes() as i32)
                        == (instr.sources[0], instr.op.only_reads(), bytes)
                        && place_of(first)?.space == place.space
                        && theirs.start.wrapping_sub(place.offset) % bytes == 0;
                let offsets = theirs.start.min(own.offsets.start)..theirs.end.max(own.offsets.end);
                (is_alike && offsets.end.checked_sub(offsets.start)? <= MOST_GROUPED_BYTES)
                    .then_some((other, offsets))
            };
            match open.iter().copied().find_map(merged) {
                Some((other, offsets)) => {
                    checks[other] = checks[other].take().map(|check| Check { offsets, ..check });
                    leader = other;
                }
                None => open.push(at),
            }
        }
        leaders.push(leader);
        open.retain(|&other| {
            code[other].sources[0].reg().is_none_or(|reg| !instr.destinations.contains(&reg))
        });
    }
    leaders.into_iter().map(|leader| checks[leader].clone()).collect()
}

/// A space, as the code finds it when it runs.
struct Bounds {
    /// The address of its start.
    origin: Value,
    /// How many offsets from there the checked bytes can start at.
    starts: Value,
    host: Address,
}

/// One access, with its space known.
#[derive(Clone)]
pub struct Access<'a> {
    pub instr: &'a Instr,
    pub pc: u32,
    pub space: Space,
    pub check: Check,
}

impl Access<'_> {
    pub fn bytes(&self) -> usize {
        self.instr.access_bytes() as usize
    }

    fn offset(&self) -> i32 {
        place_of(self.instr).map_or(0, |place| place.offset)
    }
}

impl Emitter<'_> {
    /// The shape of an access's address, if the code is to rely on it.
    fn address_shape(&self, access: &Access) -> Option<Affine> {
        let (source, shapes) = (access.instr.sources[0], &self.plan.shapes);
        let (shape, is_wary) = (shapes.of(source)?, shapes.wary.contains(&access.pc));
        let is_sound = match access.space {
            Space::Local => shape == Affine::UNIFORM,
            Space::Shared | Space::Param => self.is_whole() || !shape.per_span,
            _ => true,
        };
        // A uniform load can have a scalar result, which only this form gives.
        let is_needed = shapes.result(access.instr, access.pc).is_some();
        ((is_sound && !is_wary || is_needed || self.is_sure(access))
            && shape.stride % access.bytes() as i64 == 0)
            .then_some(shape)
    }

    /// From the least that any lane of a span adds to its address, to the greatest.
    fn extent(&self, access: &Access) -> Range<i64> {
        let reach = self.address_shape(access).map_or(0, |shape| shape.stride)
            * (self.plan.shapes.span() as i64 - 1);
        i64::from(access.check.offsets.start) + reach.min(0)
            ..i64::from(access.check.offsets.end) + reach.max(0)
    }

    /// How many bytes the check of a global address covers.
    pub fn checked_bytes(&self, access: &Access) -> u32 {
        let extent = self.extent(access);
        (extent.end - extent.start) as u32
    }

    /// The size of an on-chip space, and where it lies.
    fn on_chip(&self, space: Space) -> (Value, Address) {
        let g = self.g;
        match space {
            Space::Shared => (
                g.load(8, in_frame!(g, shared_bytes)),
                behind(g, in_frame!(g, shared), Area::Shared),
            ),
            Space::Local => {
                (g.load(4, in_seat!(g, frame_end)), behind(g, in_seat!(g, local), Area::Shared))
            }
            _ => (
                g.load(8, in_frame!(g, argument_bytes)),
                field(g, Pinned::Frame, Tables::of(self.kernel).arguments),
            ),
        }
    }

    fn bounds(&self, access: &Access, length: u64) -> Bounds {
        let (g, wide) = (self.g, Alu { g: self.g, width: W64 });
        if access.space.window() == 0 {
            let reach = field(
                g,
                Pinned::Frame,
                Tables::of(self.kernel).reaches + size_of::<Reach>() * access.check.site as usize,
            );
            let [origin, starts] = [offset_of!(Reach, base), offset_of!(Reach, starts)]
                .map(|field| g.load(8, reach.plus(field)));
            return Bounds {
                origin,
                starts,
                host: behind(g, reach.plus(offset_of!(Reach, host)), Area::Shared),
            };
        }
        let ((bytes, host), is_generic) =
            (self.on_chip(access.space), access.instr.sources[0].ty.bits() == 64);
        let starts = wide.by(Int::Max { signed: true }, wide.by(Int::Sub, bytes, length - 1), 0);
        Bounds {
            origin: g.constant(if is_generic { access.space.window() } else { 0 }),
            starts,
            host,
        }
    }

    /// Whether an access lies in the kernel's parameters or the running function's frame, whatever happens.
    fn is_sure(&self, access: &Access) -> bool {
        let (source, function) = (access.instr.sources[0], self.kernel.function_of(self.block));
        let (start, bytes) = match (access.space, source.value) {
            (Space::Param, ir::Value::Constant(start)) => (
                start,
                self.kernel.info.parameters.last().map_or(0, |last| last.offset + last.bytes),
            ),
            (Space::Local, ir::Value::Constant(start)) => {
                (start, self.kernel.functions[function].frame_bytes)
            }
            // Frames are aligned for all but the widest access.
            (Space::Local, ir::Value::Special(Special::Frame)) if access.bytes() <= 16 => {
                (0, self.kernel.functions[function].frame_bytes)
            }
            _ => return false,
        };
        let start =
            start.checked_add_signed(access.offset().into()).filter(|_| source.ty.bits() == 32);
        start.is_some_and(|start| {
            start.is_multiple_of(access.bytes() as u64)
                && start + access.bytes() as u64 <= bytes.into()
        })
    }

    pub fn locate(&self, access: &Access) -> Located {
        let Some(shape) = self.address_shape(access) else { return self.locate_each(access) };
        let first = self.locate_span(access, shape, 0);
        Located::Affine(
            [first, if shape.per_span { self.locate_span(access, shape, 1) } else { first }],
            shape.stride,
        )
    }

    /// In local memory, that is the row of the lanes' words.
    fn locate_span(&self, access: &Access, shape: Affine, span: usize) -> Address {
        let (g, source) = (self.g, access.instr.sources[0]);
        let (alu, wide) = (Alu { g, width: width_of(source.ty.bits()) }, Alu { g, width: W64 });
        let (extent, address) = (self.extent(access), self.affine_base(source, span, alu.width));
        let length = (extent.end - extent.start) as u64;
        let Bounds { origin, starts, host } = self.bounds(access, length);
        let is_sure = self.is_sure(access);
        let least = if is_sure { access.offset().into() } else { extent.start };
        let mut offset = alu.int(Int::Sub, alu.by(Int::Add, address, least as u64), origin);
        if !is_sure {
            self.check_aligned(offset, access.bytes());
        }
        if !is_sure && alu.width == W32 {
            // Idle lanes often point outside, as in `if (lane < n) x = shared[lane]`. The margins cover them.
            let (mut start, mut length) = (offset, g.constant(length));
            if !self.is_whole()
                && !shape.per_span
                && (1..=(MARGIN_BYTES / LANES - 4) as i64).contains(&shape.stride)
            {
                let idle =
                    |count| alu.by(Int::Mul, g.count(count, W32, self.mask()), shape.stride as u64);
                start = alu.int(Int::Add, offset, idle(Count::TrailingZeros));
                length = alu.int(
                    Int::Sub,
                    length,
                    alu.int(Int::Add, idle(Count::TrailingZeros), idle(Count::LeadingZeros)),
                );
                offset = g.extend(offset, 32, true);
            }
            self.give_up_if(g.compare(
                Cond::Above,
                W64,
                wide.int(Int::Add, start, length),
                self.on_chip(access.space).0,
            ));
        } else if !is_sure {
            self.give_up_if(g.compare(Cond::AboveEq, W64, offset, starts));
        }
        let rest = (i64::from(access.offset()) - least) as i32;
        if access.space == Space::Local {
            let word = wide.by(Int::And, wide.by(Int::Add, offset, rest as u64), !3);
            offset = wide.by(Int::Mul, word, (size_of::<Row>() / 4) as u64);
        }
        let rest = host.offset + if access.space == Space::Local { 0 } else { rest };
        match g.as_constant(offset).and_then(|known| i32::try_from(known).ok()?.checked_add(rest)) {
            Some(offset) => Address { offset, ..host },
            None => Address { base: wide.int(Int::Add, offset, host.base), offset: rest, ..host },
        }
    }

    /// In local memory, the offsets are of bytes in the lanes' own words.
    fn locate_each(&self, access: &Access) -> Located {
        let (g, source, extent) = (self.g, access.instr.sources[0], self.extent(access));
        let (alu, wide) = (Alu { g, width: W32 }, Alu { g, width: W64 });
        let Bounds { origin, starts, host } =
            self.bounds(access, (extent.end - extent.start) as u64);
        let rest = (i64::from(access.offset()) - extent.start) as i32;
        let chunks = self.each_chunk(|chunk| {
            let (offsets, mut excess) = if source.ty.bits() == 64 {
                let origin = wide.by(Int::Sub, origin, extent.start as u64);
                let [low, high] = g.unzip(
                    self.doubles(source, chunk).map(|half| wide.int(Int::Sub, half, origin)),
                );
                (low, high)
            } else {
                (
                    g.splat(W32, alu.by(Int::Add, self.raw(source, chunk), extent.start as u64)),
                    alu.constant(0),
                )
            };
            excess = alu.int(Int::Or, excess, alu.by(Int::And, offsets, access.bytes() as u64 - 1));
            let is_wrong = g.int(
                Int::Or,
                W32,
                g.compare(Cond::AboveEq, W32, offsets, starts),
                alu.is(excess, Cond::Ne, 0),
            );
            (
                if self.is_whole() {
                    offsets
                } else {
                    alu.select(is_wrong, alu.constant(0), offsets)
                },
                is_wrong,
            )
        });
        let wrong: Vectors = chunks.iter().map(|(_, is_wrong)| *is_wrong).collect();
        // If the space is empty, the running lanes are wrong too, so the others never read its start.
        self.give_up_if(if self.is_whole() {
            g.bits_of(
                wrong.iter().copied().reduce(|a, b| g.int(Int::Or, W32, a, b)).expect("a chunk"),
            )
        } else {
            alu.int(Int::And, self.bits_of(&wrong), self.mask())
        });
        if access.space != Space::Local {
            let offsets = chunks.into_iter().map(|(offsets, _)| offsets).collect();
            return Located::Scattered(host.plus(rest as usize), offsets);
        }
        let offsets = self.each_chunk(|chunk| {
            let address = alu.by(Int::Add, chunks[chunk].0, rest as u64);
            let row =
                alu.by(Int::Mul, alu.by(Int::And, address, !3), (size_of::<Row>() / 4) as u64);
            let row = if access.bytes() < 4 {
                alu.int(Int::Or, row, alu.by(Int::And, address, 3))
            } else {
                row
            };
            alu.int(Int::Add, row, g.literal(W32, |lane| 4 * (chunk * self.lanes() + lane) as u64))
        });
        Located::Scattered(host, offsets)
    }
}
