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
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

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
const MOST_REVISIONS: u32 = 6;
/// That is not worth it while no more than one instruction in so many is interpreted.
const BEARABLE_ONE_IN: u64 = 2000;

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
    is_wary: bool,
}

/// A kernel's compiled forms, which live as long as its [`Program`](egpusim_ptx::Program).
#[derive(Debug, Default)]
pub struct Cache(Mutex<History>);

#[derive(Debug, Default)]
struct History {
    /// With the count of its revisions. A form is `None` if it could not be compiled.
    forms: BTreeMap<Variant, (Option<Arc<Compiled>>, u32)>,
    /// Warp instructions retired in all launches so far.
    retired: u64,
    /// Those that were interpreted since it was last compiled, beyond what can be borne.
    interpreted: u64,
    /// The branches at which lanes have been seen to part.
    partings: BTreeSet<u32>,
}

impl Cache {
    fn history(&self) -> MutexGuard<'_, History> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_slice(
        &self,
        retired: u64,
        mut interpreted: u64,
        partings: impl Iterator<Item = u32>,
    ) {
        let history = &mut *self.history();
        for code in history.forms.values().filter_map(|(code, _)| code.as_ref()) {
            interpreted += code.failed_instructions.swap(0, Ordering::Relaxed);
        }
        history.retired = history.retired.saturating_add(retired);
        history.interpreted =
            (history.interpreted + interpreted).saturating_sub(retired / BEARABLE_ONE_IN);
        history.partings.extend(partings);
    }
}

impl Variant {
    fn of(setup: &Setup) -> Option<Self> {
        let target = match setup.launch.executor {
            Executor::Interpreter => return None,
            Executor::Auto | Executor::Jit | Executor::WaryJit => TARGETS.first().and(Some(0))?,
            Executor::NarrowJit => TARGETS.len().checked_sub(1)?,
        };
        let [x, y, z] = setup.launch.block;
        let span = if y * z == 1 { LANES } else { 1 << x.trailing_zeros().min(5) };
        let has_whole_warps = setup.threads.is_multiple_of(LANES as u32);
        Some(Self {
            target,
            span: (span >= 16).then_some(span),
            has_whole_warps,
            is_wary: setup.launch.executor == Executor::WaryJit,
        })
    }
}

/// The code for a grid that is expected to retire `remaining` more instructions, if it is worth having.
pub fn code_for(setup: &Setup, remaining: u64) -> Option<Arc<Compiled>> {
    // The sanitizer needs to see every access.
    let variant = Variant::of(setup).filter(|_| setup.checks.is_empty())?;
    let (kernel, history) =
        (&setup.kernel, &mut *KernelCache::of(&setup.kernel).compiled.history());
    let cost = COMPILE_COST * (kernel.code.len() as u64 + COMPILE_OVERHEAD);
    let (wary, revisions) = match history.forms.get(&variant) {
        Some((Some(code), revisions))
            if history.interpreted > cost / 2 && *revisions < MOST_REVISIONS =>
        {
            history.interpreted = 0;
            let mut wary = code.wary();
            wary.extend(&history.partings);
            if wary == code.plan.shapes.wary {
                return Some(code.clone());
            }
            // The last must do for whatever comes.
            wary.extend(
                kernel
                    .blocks
                    .iter()
                    .map(|block| block.code.end - 1)
                    .filter(|_| revisions + 1 == MOST_REVISIONS),
            );
            (wary, revisions + 1)
        }
        Some((code, _)) => return code.clone(),
        None if history.retired.saturating_add(remaining) < cost
            && setup.launch.executor == Executor::Auto =>
        {
            return None;
        }
        None if variant.is_wary => ((0..kernel.code.len() as u32).collect(), 0),
        None => (history.partings.clone(), 0),
    };
    // Only the interpreter keeps the count of instructions that the clocks are read from.
    let keeps_time =
        kernel.code.iter().any(|instr| matches!(instr.op, Op::Clock { .. } | Op::Sleep));
    let code = if keeps_time { None } else { Compiled::new(kernel, variant, wary).map(Arc::new) };
    history.forms.insert(variant, (code.clone(), revisions));
    history.interpreted = 0;
    code
}
