//! Loads, stores and atomics. Every lane's address is checked before any lane acts.

use egpusim_spec::program::{Checks, UNWRITTEN_WORD};

use super::{Cursor, Result, Stop};
use crate::FaultKind;
use crate::ir::{Instr, LANES, Lanes, MbarrierOp, Op, Place, Space, Ty, lanes_of};
use crate::math::atomic_update;
use crate::memory::host::post_write;
use crate::memory::region::{Region, with_size};
use crate::memory::{Access, Location};

/// Where an access lands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Shared,
    Local,
    Arguments,
    Vram,
    Host,
}

/// Where an access lands, and at what offset or bus address.
pub type Landing = (Target, u64);

/// Where each lane's access lands, and at what offset or bus address.
struct Plan {
    targets: [Target; LANES],
    offsets: Lanes,
    /// Whether all lanes use shared memory, or all use VRAM.
    common: Option<Target>,
}

/// The space that an address lies in, and the address there.
fn resolve(space: Space, address: u64) -> (Space, u64) {
    if space == Space::Generic { Space::of_generic(address) } else { (space, address) }
}

impl Cursor<'_, '_> {
    pub fn access(&mut self, pc: u32, mask: u32) -> Result {
        let instr = &self.setup.kernel.code[pc as usize];
        let (Op::Load(place) | Op::Store(place) | Op::Atomic(_, place) | Op::Mbarrier(_, place)) =
            instr.op
        else {
            unreachable!("{:?} is not an access", instr.op)
        };
        let wrap = if instr.sources[0].ty == Ty::U32 { u32::MAX.into() } else { u64::MAX };
        let mut addresses = self.lanes(instr.sources[0]);
        for address in addresses.iter_mut() {
            *address = address.wrapping_add_signed(place.offset.into()) & wrap;
        }
        let plan = match self.plan_all(instr, place, &addresses, mask) {
            Some(plan) => plan,
            None => self.plan_each(instr, place, &addresses, mask)?,
        };
        match instr.op {
            Op::Load(_) => self.load(instr, &plan, mask),
            Op::Store(_) => self.store(instr, &plan, mask),
            _ => self.update(instr, &plan, mask),
        }
        self.warp.reads.clear();
        if let Some(trace) = &mut self.block.trace {
            let first = addresses[mask.trailing_zeros() as usize];
            let (warp, (space, _)) = (self.warp.index, resolve(place.space, first));
            trace.access(warp, pc, space, mask, &addresses);
        }
        Ok(())
    }

    /// The common case: all lanes are in shared memory, or in the extent that the site last used.
    #[inline]
    fn plan_all(&self, instr: &Instr, place: Place, addresses: &Lanes, mask: u32) -> Option<Plan> {
        let extent = self.core.tlb.sites()[place.site as usize];
        let (target, base, bytes, start) = match place.space {
            _ if !self.setup.checks.is_empty() => return None,
            Space::Shared => (Target::Shared, 0, self.block.shared.len() as u64, 0),
            Space::Generic | Space::Global | Space::Const => {
                (Target::Vram, extent.base, extent.bytes, extent.target)
            }
            Space::Local | Space::Param => return None,
        };
        let size = u64::from(instr.access_bytes());
        let last = bytes.checked_sub(size)?;
        let fits = |lane: usize| {
            addresses[lane].wrapping_sub(base) <= last && addresses[lane] & (size - 1) == 0
        };
        let offsets = addresses.map(|address| address.wrapping_sub(base).wrapping_add(start));
        let plan = Plan { targets: [target; LANES], offsets, common: Some(target) };
        lanes_of(mask).all(fits).then_some(plan)
    }

    fn plan_each(
        &mut self,
        instr: &Instr,
        place: Place,
        addresses: &Lanes,
        mask: u32,
    ) -> Result<Plan> {
        let mut plan = Plan { targets: [Target::Local; LANES], offsets: [0; LANES], common: None };
        let access = if matches!(instr.op, Op::Load(_)) { Access::Read } else { Access::Write };
        let (bytes, element) = (instr.access_bytes(), instr.ty.bytes());
        let mut missing = Vec::new();
        for lane in lanes_of(mask) {
            let address = addresses[lane];
            let fault = |kind| Stop::fault(kind, lane, Some(address));
            let (target, offset) = self
                .locate(lane, (place.space, Some(place.site)), (address, bytes), access)
                .map_err(fault)?;
            if target == Target::Vram && access == Access::Write {
                let gap = self.setup.guard.gap(address, bytes.into());
                self.core.tlb.confine(place.site, gap.clone().unwrap_or_default());
                gap.ok_or(Stop::Hold)?;
            }
            if !self.setup.checks.is_empty() {
                self.sanitize(instr, lane, address, (target, offset), access).map_err(fault)?;
            }
            if target == Target::Host && !matches!(instr.op, Op::Load(_) | Op::Store(_)) {
                self.warp.reads.begin_atomic();
                self.core.atomics.watch(offset);
            }
            let arrived = |at| {
                self.warp.reads.value(offset + u64::from(at), element, &self.core.atomics).is_some()
            };
            if target == Target::Host
                && !matches!(instr.op, Op::Store(_))
                && !(arrived(0) && arrived(bytes - element))
            {
                missing.push(offset);
            }
            (plan.targets[lane], plan.offsets[lane]) = (target, offset);
        }
        if missing.is_empty() { Ok(plan) } else { Err(self.park(missing, bytes)) }
    }

    pub fn park(&mut self, bus_addresses: Vec<u64>, bytes: u32) -> Stop {
        let asker = (self.block.serial, self.warp.index);
        let (log, requests) = (&self.core.atomics, &mut self.block.requests);
        self.warp.reads.ask((bus_addresses, bytes), asker, log, requests);
        Stop::Park
    }

    pub fn locate(
        &mut self,
        lane: usize,
        (space, site): (Space, Option<u32>),
        (address, bytes): (u64, u32),
        access: Access,
    ) -> Result<Landing, FaultKind> {
        let (space, address) = resolve(space, address);
        let bytes = u64::from(bytes);
        if address & (bytes - 1) != 0 {
            return Err(FaultKind::Misaligned);
        }
        let (target, size) = match space {
            Space::Shared => (Target::Shared, self.block.shared.len()),
            Space::Local => (Target::Local, self.warp.stack.local(lane).len()),
            Space::Param if access == Access::Write => return Err(FaultKind::OutOfRange),
            Space::Param => (Target::Arguments, self.setup.launch.arguments.len()),
            _ => {
                return match self.core.tlb.translate(self.global, site, (address, bytes), access) {
                    Ok(Location::Vram { offset }) => Ok((Target::Vram, offset)),
                    Ok(Location::Host { bus_address }) => Ok((Target::Host, bus_address)),
                    Err(fault) => Err(FaultKind::Mmu { access, fault }),
                };
            }
        };
        if address + bytes <= size as u64 {
            Ok((target, address))
        } else {
            Err(FaultKind::OutOfRange)
        }
    }

    fn sanitize(
        &mut self,
        instr: &Instr,
        lane: usize,
        address: u64,
        (target, offset): Landing,
        access: Access,
    ) -> Result<(), FaultKind> {
        let (checks, bytes) = (self.setup.checks, u64::from(instr.access_bytes()));
        let unwritten = |word| self.global.vram.load::<4>(word & !3) == u64::from(UNWRITTEN_WORD);
        match (target, &mut self.block.shadow) {
            (Target::Shared, Some(shadow)) => {
                let coherent =
                    !matches!(instr.op, Op::Load(place) | Op::Store(place) if !place.coherent);
                let who = (self.warp.index * LANES + lane, instr.origin.line, coherent);
                shadow.touch(offset as usize..(offset + bytes) as usize, access, who)
            }
            (Target::Vram | Target::Host, _)
                if checks.contains(Checks::BOUNDS)
                    && !self.setup.allocations.cover(address, bytes) =>
            {
                Err(FaultKind::OutsideAllocation(access))
            }
            (Target::Vram, _)
                if checks.contains(Checks::UNWRITTEN)
                    && access == Access::Read
                    && (offset..offset + bytes).step_by(4).any(unwritten) =>
            {
                Err(FaultKind::UnwrittenRead)
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn region(&mut self, target: Target, lane: usize) -> Region<'_> {
        match target {
            Target::Shared => Region::new(&mut self.block.shared),
            Target::Local => Region::new(self.warp.stack.local(lane)),
            _ => self.global.vram,
        }
    }

    /// Reads what [`Self::locate`] found. Host memory gives nothing until its read has completed.
    #[inline]
    pub fn get(&mut self, lane: usize, (target, offset): Landing, bytes: u32) -> Option<u64> {
        match target {
            Target::Host => self.warp.reads.value(offset, bytes, &self.core.atomics),
            Target::Arguments => {
                let bytes = &self.setup.launch.arguments[offset as usize..][..bytes as usize];
                Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
            }
            _ => Some(with_size!(bytes, N => self.region(target, lane).load::<N>(offset))),
        }
    }

    #[inline]
    pub fn put(&mut self, lane: usize, (target, offset): Landing, bytes: u32, value: u64) {
        match target {
            Target::Host => {
                let bytes = &value.to_le_bytes()[..bytes as usize];
                self.core.atomics.record(offset, bytes);
                post_write(&mut self.block.requests, offset, bytes);
            }
            _ => with_size!(bytes, N => self.region(target, lane).store::<N>(offset, value)),
        }
    }

    fn load(&mut self, instr: &Instr, plan: &Plan, mask: u32) {
        let (bytes, mut values) = (instr.ty.bytes(), [0; LANES]);
        for (&reg, at) in instr.destinations.iter().zip((0..).step_by(bytes as usize)) {
            if let Some(target) = plan.common {
                let region = self.region(target, 0);
                with_size!(bytes, N => lanes_of(mask).for_each(|lane| values[lane] = region.load::<N>(plan.offsets[lane] + at)));
            } else {
                for lane in lanes_of(mask) {
                    let place = (plan.targets[lane], plan.offsets[lane] + at);
                    values[lane] = self.get(lane, place, bytes).unwrap_or(0);
                }
            }
            self.registers.write(reg, instr.ty, mask, &values);
        }
    }

    fn store(&mut self, instr: &Instr, plan: &Plan, mask: u32) {
        let bytes = instr.ty.bytes();
        if let (Some(target), &[_, value]) = (plan.common, &instr.sources[..]) {
            let values = self.lanes(value);
            let region = self.region(target, 0);
            return with_size!(bytes, N => lanes_of(mask).for_each(|lane| region.store::<N>(plan.offsets[lane], values[lane])));
        }
        let elements: super::collective::Values =
            instr.sources[1..].iter().map(|&source| self.lanes(source)).collect();
        for lane in lanes_of(mask) {
            for (values, at) in elements.iter().zip((0..).step_by(bytes as usize)) {
                self.put(lane, (plan.targets[lane], plan.offsets[lane] + at), bytes, values[lane]);
            }
        }
    }

    /// Atomics and `mbarrier`, one lane after another.
    fn update(&mut self, instr: &Instr, plan: &Plan, mask: u32) {
        let (ty, bytes) = (instr.ty, instr.access_bytes());
        let b = self.lanes(instr.sources[1]);
        let c = self.lanes(instr.sources[instr.sources.len() - 1]);
        let mut results = [0; LANES];
        for lane in lanes_of(mask) {
            let place @ (target, _) = (plan.targets[lane], plan.offsets[lane]);
            let old = self.get(lane, place, bytes).unwrap_or(0);
            let new;
            (results[lane], new) = match instr.op {
                // Only the atomic unit in L2 flushes subnormals; shared memory's is a loop of code.
                Op::Atomic(op, _) => {
                    let operands = [ty.extend(old), b[lane], c[lane]];
                    (old, atomic_update(op, ty, target != Target::Shared, operands))
                }
                Op::Mbarrier(op, _) => mbarrier(op, old, b[lane]),
                _ => unreachable!("{:?} updates nothing", instr.op),
            };
            // Writing back what was read, as a failed `cas` would, could undo a write of the CPU's.
            if target != Target::Host || (new ^ old) << (64 - 8 * bytes) != 0 {
                self.put(lane, place, bytes, new);
            }
        }
        if let (Op::Mbarrier(..), Some(shadow)) = (instr.op, &mut self.block.shadow) {
            shadow.synchronise_block();
        }
        for &reg in &instr.destinations {
            self.registers.write(reg, ty, mask, &results);
        }
    }
}

/// The result and the new state. The state has the pending count, the expected count and the phase.
fn mbarrier(op: MbarrierOp, state: u64, operand: u64) -> (u64, u64) {
    const COUNT: u64 = MbarrierOp::MAX_COUNT;
    let pack = |pending: u64, expected: u64, phase: u64| {
        pending & COUNT | (expected & COUNT) << 32 | phase << 63
    };
    let (pending, expected, phase) = (state & COUNT, state >> 32 & COUNT, state >> 63);
    match op {
        MbarrierOp::Init => (0, pack(operand, operand, 0)),
        MbarrierOp::Arrive { drop } => {
            let expected = expected.wrapping_sub(if drop { operand } else { 0 });
            match pending.wrapping_sub(operand) {
                0 => (state, pack(expected, expected, phase ^ 1)),
                pending => (state, pack(pending, expected, phase)),
            }
        }
        MbarrierOp::Test { parity } => {
            (phase ^ if parity { operand & 1 } else { operand >> 63 }, state)
        }
    }
}
