//! The compiling executor: Cranelift code that runs a whole warp at once.
//!
//! It works on the interpreter's own register file and follows the same schedule, so a warp can
//! pass between the two at almost any point, and both retire exactly the same instructions. Only
//! the kernel's own body is compiled; the functions that it calls are interpreted.

mod access;
mod compact;
mod control;
mod emitter;
mod float;
mod integer;
mod lanewise;
mod plan;
mod runtime;
mod segment;
mod shapes;
mod shuffle;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

pub use runtime::{Compiled, Frame};

use crate::Executor;
use crate::grid::setup::Setup;
use plan::Plan;

/// Compiling one instruction takes about as long as interpreting this many.
const COMPILE_COST: u64 = 2000;
/// What any compilation costs, in instructions of the kernel.
const COMPILE_OVERHEAD: u64 = 20;

/// A kernel's compiled forms, which live as long as its [`Program`](crate::Program).
#[derive(Debug, Default)]
pub struct Cache {
    /// One for each span of 4 to 32 lanes, and one for none. It is empty if it cannot be compiled.
    forms: [OnceLock<Option<Arc<Compiled>>>; 5],
    /// Warp instructions retired in all launches so far.
    retired: AtomicU64,
}

impl Cache {
    pub fn note_retired(&self, instructions: u64) {
        self.retired.fetch_add(instructions, Ordering::Relaxed);
    }
}

/// The code for a grid that is expected to retire `remaining` more instructions, if it should use any.
pub fn code_for(setup: &Setup, remaining: u64) -> Option<Arc<Compiled>> {
    let (kernel, rows_of) = (&setup.kernel, shapes::rows_of(setup.launch.block));
    let form = &kernel.compiled.forms[rows_of.map_or(0, |span| span.ilog2() as usize - 1)];
    let work = kernel.compiled.retired.load(Ordering::Relaxed).saturating_add(remaining);
    let wanted = match setup.launch.executor {
        Executor::Interpreter => false,
        Executor::Jit => true,
        Executor::Auto => {
            form.get().is_some()
                || work / COMPILE_COST > kernel.code.len() as u64 + COMPILE_OVERHEAD
        }
    };
    // The sanitizer needs to see every access.
    if !wanted || !setup.checks.is_empty() {
        return None;
    }
    form.get_or_init(|| Compiled::new(kernel, Plan::new(kernel, rows_of)?).map(Arc::new)).clone()
}
