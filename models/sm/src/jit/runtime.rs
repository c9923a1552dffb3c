//! Owns compiled code, and calls it.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{Mmap, MmapMut};
use zerocopy::IntoBytes;

use super::frame::{Exit, Seat, Tables, Workspace};
use super::plan::Plan;
use super::routines::{self, Caller};
use super::{Variant, emit};
use crate::grid::block::{Block, Context, Ran, Turns};
use crate::interpreter::{Group, Row, Wait};
use crate::ir::Kernel;
use crate::memory::padded::MARGIN_BYTES;

/// Going to the interpreter and back takes as long as so many of its instructions.
const FAILURE_COST: u64 = 8;
/// Any segment may fail a few times, at the edges of pages.
const LEAST_FAILURES: u64 = 16;

/// Machine code that can run.
#[derive(Debug)]
struct Code {
    memory: Mmap,
    /// By site, how many bytes each check of a global address covers. A site with 0 has none.
    lengths: Vec<u32>,
}

#[derive(Debug)]
pub struct Compiled {
    /// No two have the same.
    number: u64,
    /// The address of the kernel that it was compiled from, whose cache owns it.
    kernel_address: usize,
    pub(super) plan: Plan,
    plain: Code,
    /// The same, but telling the timing model of every access.
    observing: OnceLock<Option<Code>>,
    /// How often each segment's checks have failed, and the instructions that were then interpreted.
    failures: Vec<AtomicU64>,
    pub(super) failed_instructions: AtomicU64,
}

impl Code {
    /// Fails on a host that refuses executable memory.
    fn new(kernel: &Kernel, plan: &Plan, observes: bool) -> Option<Self> {
        let (bytes, lengths) = emit::kernel(kernel, plan, observes)?;
        let mut memory = MmapMut::map_anon(bytes.len()).ok()?;
        memory.copy_from_slice(&bytes);
        let memory = memory.make_exec().ok()?;
        publish_instructions(&memory);
        Some(Self { memory, lengths })
    }
}

/// Makes every core's instruction cache agree with code that has just been written. On Arm those
/// caches do not follow stores, as they do on x86-64.
#[cfg_attr(not(target_arch = "aarch64"), expect(unused_variables))]
fn publish_instructions(code: &[u8]) {
    #[cfg(all(target_arch = "aarch64", target_os = "linux"))]
    {
        unsafe extern "C" {
            fn __clear_cache(start: *const u8, end: *const u8);
        }
        let range = code.as_ptr_range();
        // SAFETY: the bytes are mapped, and the C compiler's runtime changes none of them.
        unsafe { __clear_cache(range.start, range.end) }
    }
    #[cfg(all(target_arch = "aarch64", target_os = "macos"))]
    {
        unsafe extern "C" {
            fn sys_icache_invalidate(start: *const u8, bytes: usize);
        }
        // SAFETY: the bytes are mapped, and libSystem changes none of them.
        unsafe { sys_icache_invalidate(code.as_ptr(), code.len()) }
    }
}

/// Discards what this core has fetched ahead. Arm requires that before it runs code that another
/// core wrote, and any thread may have compiled a kernel.
#[inline]
fn refetch_instructions() {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier changes no register and no memory.
    unsafe {
        std::arch::asm!("isb", options(nostack, preserves_flags));
    }
}

impl Compiled {
    pub(super) fn new(kernel: &Kernel, variant: Variant, wary: BTreeSet<u32>) -> Option<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let plan = Plan::new(kernel, variant, wary)?;
        Some(Self {
            number: COUNT.fetch_add(1, Ordering::Relaxed),
            kernel_address: ptr::from_ref(kernel).addr(),
            plain: Code::new(kernel, &plan, false)?,
            observing: OnceLock::new(),
            failures: plan.segments.iter().map(|_| AtomicU64::new(0)).collect(),
            failed_instructions: AtomicU64::new(0),
            plan,
        })
    }

    pub(super) fn checked_bytes(&self, site: u32) -> u64 {
        self.plain.lengths[site as usize].into()
    }

    pub(super) fn note_failure(&self, segment: usize) {
        self.failures[segment].fetch_add(1, Ordering::Relaxed);
        self.failed_instructions.fetch_add(
            self.plan.segments[segment].code.len() as u64 + FAILURE_COST,
            Ordering::Relaxed,
        );
    }

    /// The instructions that it was wary of, and those of the segments that have failed most since.
    pub(super) fn wary(&self) -> BTreeSet<u32> {
        let all: u64 = self.failures.iter().map(|failures| failures.load(Ordering::Relaxed)).sum();
        let mut wary = self.plan.shapes.wary.clone();
        for (segment, failures) in self.plan.segments.iter().zip(&self.failures) {
            if failures.swap(0, Ordering::Relaxed) > LEAST_FAILURES.max(all / 256) {
                wary.extend(segment.code.clone());
            }
        }
        wary
    }

    /// Gives seated warps their turns, until none is due or one needs the interpreter.
    #[inline]
    pub fn run(&self, block: &mut Block, turns: Turns, context: &mut Context) -> Ran {
        let kernel = &context.setup.kernel;
        let code = match block.common.watched() & turns.warps {
            0 => Some(&self.plain),
            _ => self.observing.get_or_init(|| Code::new(kernel, &self.plan, true)).as_ref(),
        };
        let Some(code) = code else {
            let warp = turns.warps.trailing_zeros() as usize;
            self.unseat(block, warp, context);
            return Ran {
                exited: 0,
                paused: 0,
                arrived: 0,
                worked_before: None,
                left: Some((warp, turns.used, None)),
            };
        };
        assert!(
            self.kernel_address == ptr::from_ref(&**kernel).addr()
                && turns.warps & block.seats.taken == turns.warps
                && turns.warps != 0,
            "the block belongs to another grid"
        );
        self.prepare(context);
        let (frame, common) = (context.core.compiled.frame(), &mut block.common);
        frame.seats = block.seats.all.as_mut_ptr().expose_provenance();
        (frame.shared, frame.shared_bytes) =
            (common.shared.start().expose_provenance(), common.shared.len() as u64);
        (frame.block_index, frame.worked_before) = (common.index, u64::MAX);
        (frame.live, frame.due, frame.paused) = (turns.warps, turns.warps, 0);
        // The code adds all of a turn's fuel to these when the turn ends.
        let first = &mut block.seats.all[turns.warps.trailing_zeros() as usize];
        first.retired = first.retired.wrapping_sub(turns.used);
        (frame.retired, frame.retired_waiting) =
            (common.retired.wrapping_sub(turns.used), common.retired_waiting);
        (frame.limit, frame.used) = (turns.limit, turns.used);

        let mut caller = Caller { code: self, block, context, end: None };
        caller.context.core.compiled.frame().caller = (&raw mut caller).expose_provenance();
        let rows = caller.context.core.compiled.rows.as_mut_ptr();
        rows.expose_provenance();
        refetch_instructions();
        // SAFETY: the code was made for this kernel, with this signature, for an instruction set that
        // the host has. The frame has this kernel's tables after it. Its pointers are to what `caller`
        // borrows and no routine moves, and a seat's are renewed whenever its warp's memory moves. The
        // code checks every address against its space's size, or against a reach inside VRAM, whose
        // bytes are atomic. It reads beyond those only as far as their margins go.
        let exit = unsafe {
            let entry = std::mem::transmute::<*const u8, extern "C" fn(*mut Row) -> u64>(
                code.memory.as_ptr(),
            );
            entry(rows)
        };
        let (end, frame) = (caller.end, context.core.compiled.frame());

        (block.common.retired, block.common.retired_waiting) =
            (frame.retired, frame.retired_waiting);
        let (exited, warp) = (turns.warps & !frame.live, frame.warp as usize);
        block.seats.taken &= !exited;
        let has_left = exit != Exit::Drained as u64;
        let to_come = if has_left { frame.due >> warp << warp } else { 0 };
        let ran = Ran {
            exited,
            paused: frame.paused,
            arrived: frame.live & !(frame.paused | to_come),
            worked_before: (frame.worked_before != u64::MAX).then_some(frame.worked_before),
            left: has_left.then_some((warp, frame.used, end)),
        };
        if exit as u32 == Exit::Within as u32 {
            let Seat { block: at, mask, .. } = block.seats.all[warp];
            let group = Group {
                frame: 0,
                block: at,
                pc: (exit >> 32) as u32,
                mask,
                wait: Wait::Interrupted,
            };
            self.hand_back(block, warp, group, &[], context);
        }
        ran
    }

    /// Makes the thread's frame ready for this code and this launch.
    #[inline]
    fn prepare(&self, Context { setup, global, core }: &mut Context) {
        let Workspace { rows, owner } = &mut core.compiled;
        let wanted = Some((
            self.number,
            core.tlb.generation(),
            global.vram.start().addr(),
            global.vram.size(),
        ));
        if std::mem::replace(owner, wanted) != wanted {
            let (tables, arguments) = (Tables::of(&setup.kernel), &setup.launch.arguments);
            rows.resize(
                (tables.arguments + arguments.len() + MARGIN_BYTES).div_ceil(size_of::<Row>()),
                Row::default(),
            );
            rows.as_mut_bytes()[tables.reaches..tables.arguments].fill(0);
            rows.as_mut_bytes()[tables.arguments..][..arguments.len()].copy_from_slice(arguments);
            let frame = core.compiled.frame();
            (frame.routines, frame.values) = (routines::addresses(), setup.values);
            frame.argument_bytes = arguments.len() as u64;
        }
    }
}
