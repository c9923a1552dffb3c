//! The compiling executor: host code that runs a whole warp at once, in the host's widest vectors.
//!
//! ```text
//! kernel -> shapes, lanes -> plan -> emit -> egpusim-codegen -> runtime
//! ```
//!
//! It works on the interpreter's own register file and follows the same schedule, so a warp can
//! pass between the two at any basic block, and both retire exactly the same instructions.

mod emit;
mod frame;
mod handover;
mod lanes;
mod plan;
mod routines;
mod runtime;
mod shapes;
mod update;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use egpusim_codegen::Target;
pub use frame::{Seats, Workspace};
pub use runtime::Compiled;
pub use update::Postponed;

use crate::Executor;
use crate::grid::cache::KernelCache;
use crate::grid::setup::Setup;
use crate::ir::{LANES, Op};

/// Compiling one instruction takes about as long as interpreting this many.
const COMPILE_COST: u64 = 100;
/// What any compilation costs, in instructions of the kernel.
const COMPILE_OVERHEAD: u64 = 20;
/// How often a kernel is compiled again with fewer assumptions.
const MOST_REVISIONS: u32 = 4;

static TARGETS: LazyLock<Vec<Target>> = LazyLock::new(Target::available);

/// What code is specialised for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Variant {
    /// Its place in [`TARGETS`].
    target: usize,
    /// How many consecutive lanes share `%tid.y` and `%tid.z`, if that is 16 or 32.
    span: Option<usize>,
    /// Whether every warp starts with all its lanes.
    has_whole_warps: bool,
}

/// A kernel's compiled forms, which live as long as its [`Program`](egpusim_ptx::Program).
#[derive(Debug, Default)]
pub struct Cache {
    /// With the count of its revisions. A form is `None` if it could not be compiled.
    forms: Mutex<BTreeMap<Variant, (Option<Arc<Compiled>>, u32)>>,
    /// Warp instructions retired in all launches so far, and since its code was last judged.
    retired: AtomicU64,
    lately: AtomicU64,
}

impl Cache {
    pub fn note_retired(&self, instructions: u64) {
        self.retired.fetch_add(instructions, Ordering::Relaxed);
        self.lately.fetch_add(instructions, Ordering::Relaxed);
    }
}

impl Variant {
    fn of(setup: &Setup) -> Option<Self> {
        let target = match setup.launch.executor {
            Executor::Interpreter => return None,
            Executor::Auto | Executor::Jit => TARGETS.first().and(Some(0))?,
            Executor::NarrowJit => TARGETS.len().checked_sub(1)?,
        };
        let [x, y, z] = setup.launch.block;
        let span = if y * z == 1 { LANES } else { 1 << x.trailing_zeros().min(5) };
        let has_whole_warps = setup.threads.is_multiple_of(LANES as u32);
        Some(Self { target, span: (span >= 16).then_some(span), has_whole_warps })
    }
}

/// The code for a grid that is expected to retire `remaining` more instructions, if it is worth having.
pub fn code_for(setup: &Setup, remaining: u64) -> Option<Arc<Compiled>> {
    // The sanitizer needs to see every access.
    let variant = Variant::of(setup).filter(|_| setup.checks.is_empty())?;
    let (kernel, cache) = (&setup.kernel, &KernelCache::of(&setup.kernel).compiled);
    let compile = |wary| Compiled::new(kernel, variant, wary).map(Arc::new);
    let mut forms = cache.forms.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((code, revisions)) = forms.get_mut(&variant) {
        if *revisions < MOST_REVISIONS
            && let Some(wary) =
                code.as_ref()?.disappointments(cache.lately.swap(0, Ordering::Relaxed))
        {
            (*code, *revisions) = (compile(wary), *revisions + 1);
        }
        return code.clone();
    }
    let retired = cache.retired.load(Ordering::Relaxed).saturating_add(remaining);
    let pays = retired / COMPILE_COST > kernel.code.len() as u64 + COMPILE_OVERHEAD;
    if !pays && setup.launch.executor == Executor::Auto {
        return None;
    }
    // Only the interpreter keeps the count of instructions that the clocks are read from.
    let keeps_time =
        kernel.code.iter().any(|instr| matches!(instr.op, Op::Clock { .. } | Op::Sleep));
    let code = if keeps_time { None } else { compile(BTreeSet::new()) };
    forms.insert(variant, (code.clone(), 0));
    code
}
