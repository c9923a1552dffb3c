//! Launches, and the limits that they are checked against.

use std::rc::Rc;
use std::time::Duration;

use egpusim_driver::gpu::{Command, Launch};

use crate::context::CALL_TIME;
use crate::op::Action;
use crate::{Code, Context, Function, Kernel, Op, Result};

/// The host's time for a launch. Measured: back-to-back launches on an H100 are 4.3 µs apart.
const LAUNCH_TIME: Duration = Duration::from_nanos(4250);

/// The size of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Blocks.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
}

impl Shape {
    /// The largest grid.
    pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
    /// The largest side of a block.
    pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
    /// The most threads in a block.
    pub const MAX_THREADS: u32 = 1024;

    /// Whether some kernel could be launched with this grid and block.
    pub fn is_possible(&self) -> bool {
        let fits =
            |sides: [u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&sides[i]));
        fits(self.grid, Self::MAX_GRID)
            && fits(self.block, Self::MAX_BLOCK)
            && self.block.iter().product::<u32>() <= Self::MAX_THREADS
    }

    fn check(&self, function: &Function) -> Result {
        let problem = if !self.is_possible() {
            format!("no launch can have a grid of {:?} and blocks of {:?}", self.grid, self.block)
        } else if self.block.iter().product::<u32>() > function.max_threads() {
            format!("a block of this kernel may have {} threads", function.max_threads())
        } else if self.shared_bytes > function.shared_limit() {
            let limit = function.shared_limit();
            format!("this kernel may have {limit} bytes of dynamic shared memory")
        } else {
            return Ok(());
        };
        Err(Code::InvalidValue.because(problem))
    }

    fn fits_at_once(&self, context: &Context, function: &Function) -> bool {
        let threads = self.block.iter().product();
        let each = function.blocks_per_multiprocessor(context.info(), threads, self.shared_bytes);
        let blocks: u64 = self.grid.iter().copied().map(u64::from).product();
        blocks <= u64::from(each) * u64::from(context.info().multiprocessors)
    }
}

impl Op {
    pub(crate) fn call_time(&self) -> Duration {
        match self.bare().0 {
            Action::Kernel(_) | Action::Command(Command::Burn { .. } | Command::Routine(_)) => {
                LAUNCH_TIME
            }
            _ => CALL_TIME,
        }
    }

    /// Describes any launch.
    pub fn launch(context: &Context, mut kernel: Kernel) -> Result<Op> {
        context.status()?;
        let Kernel { function, shape, .. } = &kernel;
        function.module().check_loaded_in(context)?;
        let (name, wanted) = (&function.info().name, function.argument_bytes());
        if let Some(why) = &function.info().unsupported {
            return Err(Code::NotSupported.refusal(format!("{name} cannot run: {why}")));
        }
        shape.check(function)?;
        if wanted > kernel.arguments.len().min(Launch::MAX_ARGUMENT_BYTES) {
            let why = format!("{name} takes {wanted} bytes of arguments");
            return Err(Code::InvalidValue.because(why));
        }
        if kernel.cooperative && !shape.fits_at_once(context, function) {
            return Err(Code::CooperativeLaunchTooLarge.into());
        }
        kernel.arguments.truncate(wanted);
        Ok(Op(Action::Kernel(Rc::new(kernel))))
    }
}
