//! `monitor`: one reading an interval, through faults and recoveries, until it is interrupted.

mod view;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use egpusim_admin::Metrics;
use egpusim_driver::Status;
use serde::Serialize;

use crate::Session;
use crate::failure::{Exit, Failure, Result};
use crate::machine::{Machine, watch_for_interrupt};
use crate::output::Output;
use crate::status::Report;

const COLUMNS: [&str; 7] = ["Temp", "Power", "ErrRate", "TX Pkts", "RX Pkts", "BW Usage", "State"];
const WIDTHS: [usize; 6] = [6, 7, 9, 12, 12, 9];
/// How soon an interrupt or a key is noticed.
const SLICE: Duration = Duration::from_millis(50);

/// Where readings go.
trait Screen {
    fn show(&mut self, machine: &Machine, status: Status, metrics: &Metrics) -> Result;

    /// Waits for at most `time`, and says whether to go on.
    fn wait(&mut self, time: Duration) -> Result<bool> {
        std::thread::sleep(time);
        Ok(true)
    }
}

/// Plain rows, or one JSON object a line.
struct Rows<'a>(&'a Output);

#[derive(Serialize)]
struct Sample {
    #[serde(flatten)]
    report: Report,
    simulated_seconds: f64,
    gpu_utilization: Option<u32>,
    clock_mhz: Option<u32>,
    fan_percent: Option<u32>,
}

pub fn run(session: &Session) -> Result {
    let Session { options, out } = session;
    let is_interrupted = watch_for_interrupt()?;
    let machine = Machine::requiring(session, |status| status.state.is_usable())?;
    let mut screen: Box<dyn Screen> =
        if out.is_coloured && io::stdout().is_terminal() && view::fits() {
            Box::new(view::View::open(&machine)?)
        } else {
            Box::new(Rows::open(out)?)
        };
    loop {
        let next = Instant::now() + options.interval();
        let (status, metrics) = machine.read();
        if !machine.attached.is_alive() {
            return Err(Failure::new(Exit::Device, "the machine has stopped"));
        }
        screen.show(&machine, status, &metrics)?;
        loop {
            let left = next.saturating_duration_since(Instant::now());
            if !screen.wait(left.min(SLICE))? || is_interrupted() {
                return Ok(());
            }
            machine.attached.run_tasks();
            if left <= SLICE {
                break;
            }
        }
    }
}

fn row(cells: &[impl AsRef<str>], state: &str) -> String {
    let cell = |(cell, width): (&str, usize)| format!("{cell:>width$} ");
    cells.iter().map(AsRef::as_ref).zip(WIDTHS).map(cell).collect::<String>() + " " + state
}

impl<'a> Rows<'a> {
    fn open(out: &'a Output) -> Result<Self> {
        if !out.is_json {
            out.line(row(&COLUMNS, COLUMNS[WIDTHS.len()]))?;
        }
        Ok(Self(out))
    }
}

impl Screen for Rows<'_> {
    fn show(&mut self, machine: &Machine, status: Status, metrics: &Metrics) -> Result {
        let report = Report::new(status, metrics);
        let text = row(&report.health.cells(), report.state);
        let sample = Sample {
            report,
            simulated_seconds: machine.attached.now().as_secs_f64(),
            gpu_utilization: metrics.sensors.map(|now| now.utilization_percent),
            clock_mhz: metrics.sensors.map(|now| now.clock_mhz),
            fan_percent: metrics.sensors.map(|now| now.fan_percent),
        };
        self.0.either(&sample, text)
    }
}
