//! Prints what transparent recovery costs when nothing fails: the simulated time of a program with
//! it, over that without, on the default machine.

use std::time::Duration;

use egpusim_cuda::{RecoveryCounters, Result, Runtime, Shape};
use egpusim_scenario::Scenario;
use egpusim_testbed::Rig;

/// Any kernel makes the next checkpoint copy every allocation.
const KERNEL: &str = ".version 8.0\n.target sm_80\n.address_size 64\n.entry step() { ret; }";

/// Uploads its memory, takes steps that each read a result back, and downloads its memory.
#[derive(Clone, Copy)]
struct Program {
    name: &'static str,
    mebibytes: usize,
    steps: u32,
    /// How long each step computes.
    compute: Duration,
    /// Whether each step uploads all the memory again.
    streams_data: bool,
}

const fn computing(name: &'static str, mebibytes: usize, steps: u32, micros: u64) -> Program {
    Program { name, mebibytes, steps, compute: Duration::from_micros(micros), streams_data: false }
}

const PROGRAMS: [Program; 4] = [
    computing("short kernels", 1, 2000, 100),
    computing("training steps", 64, 400, 10_000),
    computing("long kernels", 256, 100, 100_000),
    Program { streams_data: true, ..computing("copy-bound", 16, 50, 100) },
];

impl Program {
    async fn run(self, runtime: Runtime) -> Result<RecoveryCounters> {
        let context = runtime.create_context(0).await?;
        let kernel = context.load_module(&[KERNEL]).await?.function("step")?;
        let (stream, data) = (context.default_stream(), vec![1; self.mebibytes << 20]);
        let memory = context.allocate(data.len() as u64).await?;
        for step in 0..self.steps {
            if step == 0 || self.streams_data {
                context.upload(memory, &data).await?;
            }
            let shape = Shape { grid: [1; 3], block: [1; 3], shared_bytes: 0 };
            context.launch(&stream, &kernel, shape, &[]).await?;
            context.burn(&stream, self.compute, 0.5).await?;
            context.download(memory, 4).await?;
        }
        context.download(memory, data.len()).await?;
        Ok(context.recovery_counters())
    }

    fn measure(self, is_transparent: bool) -> (Duration, RecoveryCounters) {
        let mut scenario = Scenario::default();
        scenario.policy.enable_transparent_recovery = is_transparent;
        let testbed = Rig::new(&scenario);
        let shipped = testbed.software().clone();
        let gpu = shipped.gpu(0);
        let connected = testbed.block_on(async move { gpu.connect().await });
        connected.expect("nothing stalls").expect("a healthy machine connects");
        let start = testbed.now();
        let counters = testbed.block_on(self.run(shipped.runtime)).expect("nothing stalls");
        ((testbed.now() - start).into(), counters.expect("a healthy machine runs it"))
    }
}

fn main() {
    println!("| Program | Device memory | Without | With | Checkpoints | Cost |");
    println!("|---|---|---|---|---|---|");
    for program in PROGRAMS {
        let ((without, _), (with, counters)) = (program.measure(false), program.measure(true));
        let percent = (with.div_duration_f64(without) - 1.0) * 100.0;
        let (name, size, checkpoints) = (program.name, program.mebibytes, counters.checkpoints);
        println!(
            "| {name} | {size} MiB | {without:.2?} | {with:.2?} | {checkpoints} | {percent:.1}% |"
        );
    }
}
