//! Passes a warp between the interpreter and compiled code.
//!
//! The interpreter keeps groups of lanes, a stack of calls and a row for each register. Compiled code
//! keeps a seat, a word for each place where lanes can wait, a link before each window, and a scalar
//! for each affine register.

use zerocopy::{FromBytes, IntoBytes};

use super::frame::{Link, Seat, scalar_offset, waiting_offset};
use super::plan::live_at;
use super::runtime::Compiled;
use super::shapes::Affine;
use super::usage::Use;
use crate::grid::block::{Block, Context};
use crate::grid::setup::Setup;
use crate::interpreter::{Activation, Cursor, Group, Row, Wait, Window};
use crate::ir::{Class, Function, LANES, Reg, lanes_of};

impl<'a> Cursor<'a, '_> {
    fn function(&self) -> &'a Function {
        &self.setup.kernel.functions[self.call.function as usize]
    }

    /// What lies so many bytes from the first register of the call in focus.
    fn word<T: FromBytes + IntoBytes + zerocopy::KnownLayout>(&mut self, offset: isize) -> &mut T {
        let start = (self.registers.first * size_of::<Row>()).wrapping_add_signed(offset);
        let bytes = &mut self.registers.rows.as_mut_bytes()[start..][..size_of::<T>()];
        T::mut_from_bytes(bytes).expect("it is aligned")
    }

    fn link(&mut self, link: Link) -> &mut u32 {
        self.word(link.offset() as isize)
    }

    fn waiting(&mut self, stop: usize) -> &mut u32 {
        self.word(waiting_offset(Window::of(self.function()), stop) as isize)
    }

    fn scalar(&mut self, reg: Reg, span: usize) -> &mut u64 {
        self.word(scalar_offset(Window::of(self.function()), reg, span) as isize)
    }
}

impl Block {
    /// Points a seat at its warp's memory, which may have moved.
    pub(super) fn anchor(&mut self, warp: usize, call: Activation) {
        let (seat, stack) = (&mut self.seats.all[warp], &mut self.warps[warp].stack);
        let rows = self.registers[warp].as_mut_ptr_range();
        seat.registers = rows.start.wrapping_add(call.first_row as usize).expose_provenance();
        seat.registers_end = rows.end.addr();
        (seat.local, seat.local_capacity) =
            (stack.local.as_mut_ptr().expose_provenance(), stack.capacity());
        (seat.frame, seat.frame_end) = (call.local, call.local_end);
    }

    /// The row of the first register of the call that a seated warp is in.
    pub(super) fn first_row(&self, warp: usize) -> u32 {
        let bytes = self.seats.all[warp].registers - self.registers[warp].as_ptr().addr();
        (bytes / size_of::<Row>()) as u32
    }

    fn prepare_seat(&mut self, warp: usize, call: Activation, setup: &Setup) {
        let rows = &setup.thread_rows[warp];
        self.seats.all.resize(setup.warps + 1, Seat::default());
        self.seats.all[setup.warps].bit = 0;
        self.seats.all[warp] = Seat {
            thread_rows: rows.as_ptr().expose_provenance(),
            thread: rows.map(|row| [row.0[0], row.0[LANES / 2]]),
            retired: self.seats.retired(warp),
            index: warp as u32,
            bit: 1 << warp,
            ..Seat::default()
        };
        self.anchor(warp, call);
        self.seats.all[warp].floor = self.seats.all[warp].registers;
    }
}

impl Compiled {
    /// Seats all the warps of a block that has just begun. The `stale` ones' seats are made anew.
    #[inline]
    pub fn seat_all(&self, block: &mut Block, setup: &Setup, stale: u32) {
        for warp in lanes_of(stale) {
            block.prepare_seat(warp, block.warps[warp].stack.calls[0], setup);
        }
        let start = setup.kernel.body().blocks.start;
        for seat in &mut block.seats.all {
            (seat.block, seat.mask, seat.live, seat.retired) = (start, u32::MAX, u32::MAX, 0);
        }
        let last = &mut block.seats.all[setup.warps - 1];
        last.mask = setup.lanes_in(setup.warps - 1);
        last.live = last.mask;
        block.seats.taken = u32::MAX >> (LANES - setup.warps);
    }

    /// Gives a warp's latest call to compiled code, if that is in a state that the code was made for.
    pub fn seat(&self, block: &mut Block, warp: usize, context: &mut Context) -> bool {
        let (setup, kernel, plan) = (context.setup, &context.setup.kernel, &self.plan);
        let mut cursor = block.cursor(warp, context);
        let frame = cursor.warp.stack.calls.len() as u32 - 1;
        let mut groups = cursor.warp.groups.clone();
        groups.retain(|group| group.frame == frame);
        let Some(first) = groups.iter().copied().min_by_key(|group| group.pc) else { return false };
        let live = cursor.warp.live_lanes();
        let is_expected = |group: &Group| {
            let is_placed =
                *group == first || plan.shapes.waiting[first.block as usize].contains(&group.block);
            let is_complete = live == u32::MAX || !plan.lanes.leads_to_whole[group.block as usize];
            group.wait == Wait::Ready && is_placed && is_complete
        };
        if !groups.iter().all(is_expected) {
            return false;
        }
        cursor.focus(frame);
        let of = |group: &Group| &kernel.blocks[group.block as usize];
        let mut affine = groups
            .iter()
            .flat_map(|group| &of(group).live_in)
            .filter(|&&reg| plan.shapes.of_register(reg).is_some());
        let fits = |&reg: &Reg| {
            let needing = groups.iter().filter(|group| of(group).needs(reg));
            self.fit(&mut cursor, reg, needing.fold(0, |lanes, group| lanes | group.mask))
        };
        if !affine.all(fits) {
            return false;
        }
        for (index, stop) in
            plan.lanes.stops_in(cursor.function().blocks.clone()).iter().enumerate()
        {
            let waiting = groups.iter().find(|group| group.block == *stop && **group != first);
            *cursor.waiting(index) = waiting.map_or(0, |group| group.mask);
        }
        *cursor.link(Link::Returned) = 0;
        cursor.warp.groups.retain(|group| group.frame != frame);
        let call = cursor.call;
        block.prepare_seat(warp, call, setup);
        let seat = &mut block.seats.all[warp];
        (seat.block, seat.mask, seat.live) = (first.block, first.mask, live);
        block.seats.taken |= 1 << warp;
        true
    }

    /// Gives the interpreter a warp that is between turns.
    pub fn unseat(&self, block: &mut Block, warp: usize, context: &mut Context) {
        let Seat { block: start, mask, .. } = block.seats.all[warp];
        self.hand_back(
            block,
            warp,
            Group::at(&context.setup.kernel, (0, start), mask),
            &[],
            context,
        );
    }

    /// Gives the interpreter a warp whose `running` lanes are in its latest call. The registers in
    /// `whole` are in the interpreter's form already.
    pub(super) fn hand_back(
        &self,
        block: &mut Block,
        warp: usize,
        running: Group,
        whole: &[Reg],
        context: &mut Context,
    ) {
        let (kernel, last_row) = (&context.setup.kernel, block.first_row(warp));
        block.seats.taken &= !(1 << warp);
        let mut cursor = block.cursor(warp, context);
        let floor = cursor.warp.stack.calls.len() as u32 - 1;
        cursor.focus(floor);
        while cursor.call.first_row != last_row {
            let (frame, local) = (cursor.frame, cursor.call.local_end);
            cursor.registers.first += Window::of(cursor.function()).rows;
            let [call_block, function, pending] =
                [Link::Caller, Link::Function, Link::Pending].map(|it| *cursor.link(it));
            let (first_row, local_end) = (
                cursor.registers.first as u32,
                local + kernel.functions[function as usize].frame_bytes,
            );
            cursor.warp.stack.calls.push(Activation {
                function,
                caller: (frame, call_block),
                first_row,
                local,
                local_end,
            });
            cursor.focus(frame);
            let pc = kernel.blocks[call_block as usize].code.end - 1;
            self.restore(
                &mut cursor,
                Group { frame, block: call_block, pc, mask: pending, wait: Wait::Interrupted },
                &[],
            );
            cursor.focus(frame + 1);
        }
        let frame = cursor.frame;
        self.restore(&mut cursor, Group { frame, ..running }, whole);
        cursor.warp.stack.unwind(&cursor.warp.groups);
    }

    /// Makes groups of the lanes of the call in focus, and fills in the registers that they need.
    fn restore(&self, cursor: &mut Cursor, running: Group, whole: &[Reg]) {
        let kernel = &cursor.setup.kernel;
        let mut live = live_at(kernel, running.block, running.pc);
        for (index, &stop) in
            self.plan.lanes.stops_in(cursor.function().blocks.clone()).iter().enumerate()
        {
            let lanes = std::mem::take(cursor.waiting(index));
            if lanes != 0 {
                cursor.send(stop, lanes);
                live.extend(
                    kernel.blocks[stop as usize].live_in.iter().map(|&reg| (reg.index, reg)),
                );
            }
        }
        for reg in live.into_values().filter(|reg| !whole.contains(reg)) {
            self.expand(cursor, reg);
        }
        cursor.warp.add(running);
        if cursor.frame > 0 {
            let returned = *cursor.link(Link::Returned);
            cursor.return_from_call(returned);
        }
    }

    /// Which of a register's bases a lane has, and how far the lane's value is from that.
    #[inline]
    fn locate(&self, shape: Affine, lane: usize) -> (usize, u64) {
        let (span, within) = (lane / self.plan.shapes.span(), lane & (self.plan.shapes.span() - 1));
        (if shape.per_span { span } else { 0 }, (shape.stride as u64).wrapping_mul(within as u64))
    }

    /// Fills in every lane of `reg`, if compiled code keeps it as a scalar.
    pub(super) fn expand(&self, cursor: &mut Cursor, reg: Reg) {
        let Use { constant, parameter, .. } = self.plan.shapes.usage.of(reg);
        let argument = |offset: u32| {
            let bytes = &cursor.setup.launch.arguments[offset as usize..]
                [..reg.class.ty().bytes() as usize];
            bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
        };
        if let Some(value) = constant.or(parameter.map(argument)) {
            cursor.registers.write(reg, reg.class.ty(), u32::MAX, &[value; LANES]);
        } else if let Some(shape) =
            self.plan.shapes.of_register(reg).filter(|_| reg.class != Class::Pred)
        {
            let bases = [0, 1].map(|span| *cursor.scalar(reg, span));
            let values = std::array::from_fn(|lane| {
                let (span, distance) = self.locate(shape, lane);
                bases[span].wrapping_add(distance)
            });
            cursor.registers.write(reg, reg.class.ty(), u32::MAX, &values);
        }
    }

    /// Gives `reg` compiled code's form too, from the lanes in `mask`. Fails if they lack its shape.
    pub(super) fn fit(&self, cursor: &mut Cursor, reg: Reg, mask: u32) -> bool {
        let is_kept = |_: &Affine| !self.plan.shapes.usage.of(reg).is_fixed();
        let Some(shape) = self.plan.shapes.of_register(reg).filter(is_kept) else { return true };
        if reg.class == Class::Pred {
            let holding = cursor.registers.predicate(reg) & mask;
            cursor.registers.set_predicate(
                reg,
                u32::MAX,
                if holding == mask { u32::MAX } else { holding },
            );
            return holding == 0 || holding == mask;
        }
        let (ty, mut values, mut bases) = (reg.class.ty(), [0; LANES], [None; 2]);
        cursor.registers.read(reg, ty, &mut values);
        for lane in lanes_of(mask) {
            let (span, distance) = self.locate(shape, lane);
            let base = ty.extend(values[lane].wrapping_sub(distance));
            if *bases[span].get_or_insert(base) != base {
                return false;
            }
        }
        // A span with no lane takes the other's base, so that its addresses pass the checks.
        for span in 0..2 {
            *cursor.scalar(reg, span) = bases[span].or(bases[1 - span]).unwrap_or(0);
        }
        true
    }
}
