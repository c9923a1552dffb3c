//! Launches, and the limits that they are checked against.

use std::rc::Rc;
use std::time::Duration;

use egpusim_driver::gpu::{Command, Info, Launch};

use crate::context::CALL_TIME;
use crate::op::Action;
use crate::{Code, Context, Function, Op, Result, Stream};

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

    fn check(&self, function: &Function) -> Result<()> {
        let fits =
            |sides: [u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&sides[i]));
        let problem = if !fits(self.grid, Self::MAX_GRID) {
            format!("a grid cannot be {:?}", self.grid)
        } else if !fits(self.block, Self::MAX_BLOCK)
            || self.block.iter().product::<u32>() > function.max_threads()
        {
            format!("a block of this kernel cannot be {:?}", self.block)
        } else if self.shared_bytes > function.shared_limit() {
            format!(
                "this kernel may have {} bytes of dynamic shared memory",
                function.shared_limit()
            )
        } else {
            return Ok(());
        };
        Err(Code::InvalidValue.because(problem))
    }
}

impl Function {
    /// The most threads that one of its blocks may have.
    pub fn max_threads(&self) -> u32 {
        self.info().max_threads.unwrap_or(u32::MAX).min(Shape::MAX_THREADS)
    }
}

impl Op {
    pub(crate) fn call_time(&self) -> Duration {
        match self.0 {
            Action::Command(Command::Launch(_) | Command::Burn { .. }) => LAUNCH_TIME,
            _ => CALL_TIME,
        }
    }
}

impl Context {
    /// Queues a kernel, with arguments as [`Function::pack`] lays them out.
    pub async fn launch(
        &self,
        stream: &Stream,
        function: &Function,
        shape: Shape,
        arguments: &[u8],
    ) -> Result<()> {
        self.enqueue(stream, self.launch_op(function, shape, arguments)?).await.map(drop)
    }

    /// Queues a load that lasts `duration` at the boost clock. `intensity` is 0 to 1.
    pub async fn burn(&self, stream: &Stream, duration: Duration, intensity: f64) -> Result<()> {
        if !(0.0..=1.0).contains(&intensity) {
            return Err(Code::InvalidValue.because("the intensity must be from 0 to 1"));
        }
        let cycles = duration.as_nanos() * u128::from(self.info().boost_mhz) / 1000;
        let cycles = cycles.try_into().map_err(|_| Code::InvalidValue)?;
        let op = Op(Action::Command(Command::Burn { cycles, intensity }));
        self.enqueue(stream, op).await.map(drop)
    }

    /// Describes a launch.
    pub fn launch_op(&self, function: &Function, shape: Shape, arguments: &[u8]) -> Result<Op> {
        self.status()?;
        function.module().check_loaded_in(self)?;
        let info = function.info();
        if let Some(why) = &info.unsupported {
            return Err(Code::NotSupported.because(format!("{} cannot run: {why}", info.name)));
        }
        shape.check(function)?;
        let wanted = function.argument_bytes();
        let arguments = arguments.get(..wanted).filter(|_| wanted <= Launch::MAX_ARGUMENT_BYTES);
        let arguments = arguments.ok_or_else(|| {
            Code::InvalidValue.because(format!("{} takes {wanted} bytes of arguments", info.name))
        })?;
        Ok(Op(Action::Command(Command::Launch(Rc::new(Launch {
            program: function.program().0,
            grid: shape.grid,
            block: shape.block,
            shared_bytes: info.static_shared_bytes + shape.shared_bytes,
            constants: Default::default(),
            arguments: arguments.to_vec(),
        })))))
    }

    /// Lets a kernel's launches ask for up to `bytes` of dynamic shared memory.
    pub fn allow_shared(&self, function: &Function, bytes: u32) -> Result<()> {
        let total = bytes.saturating_add(function.info().static_shared_bytes);
        if total > Info::MAX_SHARED_BYTES_PER_BLOCK {
            return Err(Code::InvalidValue.because("the GPU has not that much shared memory"));
        }
        function.set_shared_limit(bytes);
        Ok(())
    }
}
