//! Atomics and `mbarrier` for compiled code, lane by lane, now or when the thread's [turn] has come.
//!
//! [turn]: crate::grid::order
#![allow(unsafe_code)]

use std::ptr;

use super::routines::{each_lane, read, write};
use crate::interpreter::mbarrier;
use crate::ir::{AtomicOp, LANES, Lanes, Op, Ty};
use crate::math::atomic_update;
use crate::memory::region::Region;

/// So many fit the host's second cache.
const MOST_POSTPONED: usize = 1024;

/// One warp's instruction, but for its operands.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    pub op: Op,
    pub ty: Ty,
    pub is_shared: bool,
    pub mask: u32,
    /// In the host's memory.
    pub base: usize,
}

impl Update {
    /// Leaves the results in `b`.
    ///
    /// # Safety
    /// Each running lane's offset must have been checked, for memory that is still there.
    #[inline]
    pub unsafe fn apply(self, offsets: &[u32; LANES], b: &mut Lanes, c: &Lanes) {
        let Self { op, ty, is_shared, mask, base } = self;
        macro_rules! each {
            ($bytes:expr, |$old:ident, $lane:ident| $result_and_new:expr) => {
                each_lane(mask, |$lane| {
                    let at = ptr::with_exposed_provenance_mut(base + offsets[$lane] as usize);
                    // SAFETY: as the caller promises.
                    let $old = unsafe { read(at, $bytes) };
                    let (result, new) = $result_and_new;
                    b[$lane] = result;
                    // SAFETY: the same.
                    unsafe { write(at, $bytes, new) }
                })
            };
        }
        let is_plain = |bits: u32| f32::from_bits(bits).is_normal() || bits << 1 == 0;
        match (op, ty) {
            (Op::Atomic(AtomicOp::Add, _), Ty::U32 | Ty::S32) => {
                each!(4, |old, lane| (old, old.wrapping_add(b[lane])))
            }
            (Op::Atomic(AtomicOp::Add, _), Ty::F32) => each!(4, |old, lane| {
                let terms = [old as u32, b[lane] as u32];
                let sum = (f32::from_bits(terms[0]) + f32::from_bits(terms[1])).to_bits();
                let exact = || atomic_update(AtomicOp::Add, ty, !is_shared, [old, b[lane], 0]);
                (
                    old,
                    if is_plain(terms[0]) && is_plain(terms[1]) && is_plain(sum) {
                        sum.into()
                    } else {
                        exact()
                    },
                )
            }),
            (Op::Atomic(op, _), _) => each!(ty.bytes() as usize, |old, lane| {
                (old, atomic_update(op, ty, !is_shared, [ty.extend(old), b[lane], c[lane]]))
            }),
            (Op::Mbarrier(op, _), _) => each!(8, |old, lane| mbarrier(op, old, b[lane])),
            _ => {}
        }
    }
}

/// Reductions that a thread has put off.
#[derive(Debug, Default)]
pub struct Postponed {
    updates: Vec<(Update, [u32; LANES], Lanes)>,
    /// Where the VRAM lies that they were checked against, and its size.
    vram: (usize, u64),
}

impl Postponed {
    pub fn is_empty(&self) -> bool {
        self.updates.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.updates.len() == MOST_POSTPONED
    }

    /// # Safety
    /// Each running lane's offset must have been checked against `vram`.
    pub(super) unsafe fn push(
        &mut self,
        update: Update,
        offsets: &[u32; LANES],
        values: &Lanes,
        vram: Region,
    ) {
        self.vram = (vram.start().addr(), vram.size());
        self.updates.push((update, *offsets, *values));
    }

    pub fn apply(&mut self, vram: Region) {
        assert!(
            self.is_empty() || self.vram == (vram.start().addr(), vram.size()),
            "they outlived their slice"
        );
        for (update, offsets, values) in &mut self.updates {
            // SAFETY: `push` was promised that the offsets lie in this VRAM.
            unsafe { update.apply(offsets, values, &[0; LANES]) }
        }
        self.updates.clear();
    }
}
