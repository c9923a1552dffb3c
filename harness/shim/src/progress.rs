//! Tells the person at the terminal that a slow kernel is still getting on.

use std::time::{Duration, Instant};

use egpusim_ffi::log;
use egpusim_machine::records::gpu;
use egpusim_sim::{Observer, Record, Time};

const FIRST_NOTICE: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// Watches kernels start and end.
#[derive(Default)]
pub struct Progress(Option<Running>);

struct Running {
    name: String,
    started: (Instant, Time),
    next_notice: Duration,
}

impl Progress {
    pub fn report(&mut self, now: Time) {
        let Some(Running { name, started, next_notice }) = &mut self.0 else { return };
        let wall_time = started.0.elapsed();
        if wall_time >= *next_notice {
            *next_notice = wall_time + wall_time.min(LONGEST_SILENCE);
            let (seconds, simulated) = (wall_time.as_secs(), now - started.1);
            log::always(&format!("{name} is still running: {simulated} simulated in {seconds} s"));
        }
    }
}

impl Observer for Progress {
    fn observe(&mut self, record: &Record<'_>) {
        match *record.kind {
            gpu::KERNEL_START => {
                let name = String::from_utf8_lossy(record.detail).into_owned();
                let started = (Instant::now(), record.time);
                self.0 = Some(Running { name, started, next_notice: FIRST_NOTICE });
            }
            gpu::KERNEL | gpu::RESET | gpu::XID => self.0 = None,
            _ => {}
        }
    }
}
