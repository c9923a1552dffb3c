//! The functions that compiled code calls. Their operands are in the frame's scratch rows.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use egpusim_codegen::OVERREAD_BYTES;
use smallvec::SmallVec;
use zerocopy::{FromBytes, IntoBytes};

use super::frame::{Frame, Reach, Tables};
use super::plan::{Method, Segment, place_of};
use super::runtime::Compiled;
use super::update::Update;
use crate::grid::block::{Block, Context};
use crate::interpreter::{Activation, Group, Row, TurnEnd, Wait};
use crate::ir::{Instr, LANES, Lanes, Op, Reg, Space, lanes_of};

use crate::memory::tlb::{Extent, MOST_EXTENT_BYTES};

/// The scratch rows of an access: each lane's offset, then its values.
pub const OFFSETS_ROW: usize = 0;
pub const VALUES_ROW: usize = 1;

#[derive(Clone, Copy)]
pub enum Routine {
    Interpret,

    NoteAccess,
    Update,
    Clear,
    /// For 1 byte a lane. Those for 2 to 32 follow.
    Scatter,
}

pub const COUNT: usize = Routine::Scatter as usize + 6;

pub fn addresses() -> [usize; COUNT] {
    let all: [*const (); COUNT] = [
        interpret as _,
        note_access as _,
        update as _,
        clear as _,
        scatter::<1> as _,
        scatter::<2> as _,
        scatter::<4> as _,
        scatter::<8> as _,
        scatter::<16> as _,
        scatter::<32> as _,
    ];
    all.map(<*const ()>::expose_provenance)
}

/// What [`Compiled::run`] lends to routines.
pub struct Caller<'r, 'a, 'm> {
    pub code: &'r Compiled,
    pub block: &'r mut Block,
    pub context: &'r mut Context<'a, 'm>,
    /// How the turn of a warp that was handed back has ended, if it has.
    pub end: Option<TurnEnd>,
}

impl Frame {
    fn with_caller<T>(&mut self, work: impl FnOnce(&mut Self, &mut Caller) -> T) -> T {
        // SAFETY: only routines come here, and `Compiled::run` has pointed the frame at its own
        // caller, which it does not use until the code has returned.
        work(self, unsafe { &mut *ptr::with_exposed_provenance_mut(self.caller) })
    }

    /// Two rows, as 64 bits for each lane.
    fn wide(&mut self, row: usize) -> &mut Lanes {
        Lanes::mut_from_bytes(self.scratch[row..row + 2].as_mut_bytes()).expect("it is aligned")
    }
}

/// Interprets one segment. Returns 0 if compiled code can go on after it.
extern "C" fn interpret(frame: &mut Frame, warp: u32, segment: u32, mask: u32) -> u32 {
    let start = ptr::from_mut(frame).addr();
    frame.with_caller(|_, caller| {
        let kernel = &caller.context.setup.kernel;
        let reaches = ptr::with_exposed_provenance_mut(start + Tables::of(kernel).reaches);
        // SAFETY: this table follows the frame, in the rows that the code was called with.
        let reaches = unsafe { std::slice::from_raw_parts_mut(reaches, kernel.sites as usize) };
        u32::from(!caller.interpret(warp as usize, segment as usize, mask, reaches))
    })
}

impl Caller<'_, '_, '_> {
    fn interpret(&mut self, warp: usize, index: usize, mask: u32, reaches: &mut [Reach]) -> bool {
        let (code, kernel) = (self.code, &self.context.setup.kernel);
        let (segment, seat) = (&code.plan.segments[index], self.block.seats.all[warp]);
        let function = kernel.function_of(segment.block) as u32;
        let (first_row, local, local_end) =
            (self.block.first_row(warp), seat.frame, seat.frame_end);
        let call = Activation { function, first_row, local, local_end, ..Activation::default() };
        // A call that compiled code has made is not on the interpreter's stack.
        let floor = self.block.warps[warp].stack.calls.len() as u32 - 1;
        let frame = if seat.registers == seat.floor { floor } else { u32::MAX };
        let generation = self.context.core.tlb.generation();
        let mut cursor = self.block.cursor_in(warp, (frame, call), self.context);

        let mut group = Group {
            frame,
            block: segment.block,
            pc: segment.code.start,
            mask,
            wait: Wait::Interrupted,
        };
        let (mut whole, mut stop) = (SmallVec::<[Reg; 16]>::new(), None);
        for instr in segment.instructions(kernel) {
            for reg in instr.reads().filter(|&reg| code.plan.shapes.of_register(reg).is_some()) {
                if !whole.contains(&reg) {
                    code.expand(&mut cursor, reg);
                    whole.push(reg);
                }
            }
            if let Op::Collective(_) = instr.op {
                if cursor.members_in_focus(group) & seat.live & !mask != 0 {
                    break;
                }
                cursor.perform(&[group]);
            } else if let Err(error) = cursor.execute(group.pc, mask) {
                stop = Some(error);
                break;
            }
            whole.extend(
                instr
                    .destinations
                    .iter()
                    .copied()
                    .filter(|&reg| code.plan.shapes.of_register(reg).is_some()),
            );
            group.pc += 1;
        }
        let is_done = group.pc == segment.code.end;
        let fits =
            is_done && segment.outputs.iter().all(|&(_, reg)| code.fit(&mut cursor, reg, mask));
        self.block.anchor(warp, call);
        if self.context.core.tlb.generation() != generation {
            reaches.as_mut_bytes().fill(0);
        }
        if is_done
            && !self.extend_reaches(segment, reaches)
            && segment.method != Method::Interpreted
        {
            code.note_failure(index);
        }
        if !fits {
            code.hand_back(self.block, warp, group, &whole, self.context);
            self.end = stop.map(|stop| stop.ending(&kernel.code[group.pc as usize], group.pc));
        }
        fits
    }

    /// Lets a segment's accesses go where the interpreter has just found that they can. Returns
    /// whether that is news.
    fn extend_reaches(&self, segment: &Segment, reaches: &mut [Reach]) -> bool {
        let Context { setup, global, core } = &*self.context;
        let mut is_news = false;
        for place in segment.instructions(&setup.kernel).iter().filter_map(place_of) {
            let (site, length) = (place.site as usize, self.code.checked_bytes(place.site));
            let Extent { base, bytes, target } = core.tlb.sites()[site];
            let skipped = base.wrapping_neg() % 32;
            let room = global.vram.size().saturating_sub(target + OVERREAD_BYTES as u64);
            let starts =
                (bytes.min(room).min(MOST_EXTENT_BYTES) + 1).saturating_sub(skipped + length);
            let host =
                global.vram.start().wrapping_add((target + skipped) as usize).expose_provenance();
            let reach = Reach { base: base.wrapping_add(skipped), starts, host };
            if length > 0 && starts > 0 && host.is_multiple_of(8) {
                is_news |= std::mem::replace(&mut reaches[site], reach) != reach;
            }
        }
        is_news
    }
}

/// The scratch rows have each lane's address.
extern "C" fn note_access(frame: &mut Frame, warp: u32, pc: u32, mask: u32) {
    frame.with_caller(|frame, caller| {
        let place = place_of(&caller.context.setup.kernel.code[pc as usize]).expect("an access");
        caller.block.common.note_access((warp as usize, pc), place.space, mask, frame.wide(0));
    });
}

/// Zeroes rows of local memory.
///
/// # Safety
/// They must lie within a seat's.
unsafe extern "C" fn clear(_: *mut Frame, rows: *mut Row, count: usize) {
    // SAFETY: as the caller promises. Only its thread has them.
    unsafe { rows.write_bytes(0, count) }
}

/// Another host thread may be using the same bytes, if the kernel has a race.
///
/// # Safety
/// The 1, 2, 4 or 8 bytes must be aligned, and lie in a space that the running block can write.
#[inline(always)]
pub unsafe fn read(at: *mut u8, bytes: usize) -> u64 {
    // SAFETY: as the caller promises.
    unsafe {
        match bytes {
            2 => AtomicU16::from_ptr(at.cast()).load(Relaxed).into(),
            4 => AtomicU32::from_ptr(at.cast()).load(Relaxed).into(),
            _ => AtomicU64::from_ptr(at.cast()).load(Relaxed),
        }
    }
}

/// # Safety
/// As for [`read`].
#[inline(always)]
pub unsafe fn write(at: *mut u8, bytes: usize, value: u64) {
    // SAFETY: as the caller promises.
    unsafe {
        match bytes {
            1 => AtomicU8::from_ptr(at).store(value as u8, Relaxed),
            2 => AtomicU16::from_ptr(at.cast()).store(value as u16, Relaxed),
            4 => AtomicU32::from_ptr(at.cast()).store(value as u32, Relaxed),
            _ => AtomicU64::from_ptr(at.cast()).store(value, Relaxed),
        }
    }
}

#[inline(always)]
pub fn each_lane(mask: u32, work: impl FnMut(usize)) {
    if mask == u32::MAX { (0..LANES).for_each(work) } else { lanes_of(mask).for_each(work) }
}

/// Stores `BYTES` for each lane. Their values lie one after another, and take a word at least.
///
/// # Safety
/// Compiled code must have checked each running lane's offset.
unsafe extern "C" fn scatter<const BYTES: usize>(frame: &mut Frame, base: *mut u8, mask: u32) {
    let (offsets, values) =
        (&frame.scratch[OFFSETS_ROW], &frame.scratch[VALUES_ROW..][..BYTES.div_ceil(4)]);
    let doubles = <[u64]>::ref_from_bytes(values.as_bytes()).expect("it is aligned");
    each_lane(mask, |lane| {
        for part in 0..BYTES.div_ceil(8) {
            let value =
                if BYTES < 8 { values[0][lane].into() } else { doubles[lane * BYTES / 8 + part] };
            // SAFETY: as the caller promises.
            unsafe { write(base.add(offsets[lane] as usize + 8 * part), BYTES, value) }
        }
    });
}

/// Does the atomic or the `mbarrier` at `pc`, lane by lane. Its operands take two rows each, and its
/// results replace the first. Bit 32 of `mask` says whether it is in shared memory.
///
/// # Safety
/// As for [`scatter`].
unsafe extern "C" fn update(frame: &mut Frame, base: usize, mask: u64, pc: u32) {
    frame.with_caller(|frame, caller| {
        let Context { setup, global, core } = &mut *caller.context;
        let (Instr { op, ty, .. }, order) = (&setup.kernel.code[pc as usize], &mut core.order);
        let update =
            Update { op: *op, ty: *ty, is_shared: mask >> 32 != 0, mask: mask as u32, base };
        let (offsets, operands) = frame.scratch.split_at_mut(VALUES_ROW);
        let [b, c] =
            <[Lanes; 2]>::mut_from_bytes(operands[..4].as_mut_bytes()).expect("it is aligned");
        if let Some(ticket) = order.awaited.filter(|_| !update.is_shared) {
            let is_due = order.postponed.is_full()
                || order.postponed.is_empty() && global.turnstile.is_first(ticket);
            if order.postpones() && !is_due {
                // SAFETY: as the caller promises.
                return unsafe {
                    order.postponed.push(update, &offsets[OFFSETS_ROW], b, global.vram)
                };
            }
            order.take_turn(global);
        }
        // SAFETY: the same.
        unsafe { update.apply(&offsets[OFFSETS_ROW], b, c) }
    });
}

/// Whether [`update`] can be left to do an access in this space.
pub fn updates_in(space: Space) -> bool {
    matches!(space, Space::Global | Space::Generic | Space::Shared)
}
