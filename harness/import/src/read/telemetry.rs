//! The tables of `nvidia-smi dmon` and `nvidia-smi --query-gpu --format=csv`.

use std::time::Duration;

use super::Log;
use super::clock::Stamp;
use super::kernel::hex;
use crate::event::{Flaw, Sign, Subject, Symptom};

/// The default policy's limit. GPUs steer their fans to 83 °C, so this is never normal.
const TOO_HOT: f64 = 90.0;
/// How often both tools sample by default, for a table with no times.
const INTERVAL: Duration = Duration::from_secs(1);
const MOST_GPUS: usize = 64;
const LOST: [&str; 4] = ["GPU is lost", "Unknown Error", "GPU requires reset", "ERR!"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Column {
    Time,
    Gpu,
    Celsius,
    Watts,
    Fan,
    ThermalSlowdown,
    PowerBrake,
    /// Every reason for slowing down, as bits.
    Reasons,
    Lanes,
    EccErrors,
    Replays,
    Unused,
}

impl Column {
    fn named(name: &str) -> Self {
        let name = name.split(['[', ' ']).next().unwrap_or_default().to_lowercase();
        let reason = name
            .strip_prefix("clocks_event_reasons.")
            .or(name.strip_prefix("clocks_throttle_reasons."));
        match reason.unwrap_or(&name) {
            "timestamp" | "time" => Self::Time,
            "index" | "gpu" | "pci.bus_id" | "uuid" => Self::Gpu,
            "temperature.gpu" | "gtemp" | "temp" => Self::Celsius,
            "power.draw" | "power.draw.instant" | "power.draw.average" | "pwr" => Self::Watts,
            "fan.speed" => Self::Fan,
            "hw_thermal_slowdown" | "sw_thermal_slowdown" | "tviol" => Self::ThermalSlowdown,
            "hw_power_brake_slowdown" => Self::PowerBrake,
            "active" if reason.is_some() => Self::Reasons,
            "pcie.link.width.current" => Self::Lanes,
            "ecc.errors.uncorrected.volatile.total" | "dbecc" => Self::EccErrors,
            "pci" => Self::Replays,
            _ => Self::Unused,
        }
    }
}

/// One row, in the terms that matter.
#[derive(Clone, Copy, Default)]
struct Sample {
    is_lost: bool,
    celsius: Option<f64>,
    watts: Option<f64>,
    fan_stopped: bool,
    is_hot: bool,
    is_braking: bool,
    lanes: Option<f64>,
    ecc_errors: Option<f64>,
    replays: Option<f64>,
}

struct Gpu {
    name: String,
    last: Sample,
    most_lanes: Option<f64>,
}

#[derive(Default)]
pub struct Table {
    columns: Vec<Column>,
    /// `None` where spaces part the columns.
    separator: Option<char>,
    gpus: Vec<Gpu>,
}

impl Table {
    /// Says whether the line was part of a table.
    pub fn read(&mut self, line: &str, log: &mut Log) -> bool {
        self.read_header(line) || !self.columns.is_empty() && self.read_row(line, log)
    }

    fn read_header(&mut self, line: &str) -> bool {
        let is_dmon = line.starts_with('#');
        if !is_dmon && (line.contains(':') || !line.contains('.')) {
            return false;
        }
        let separator = [',', ';', '\t'].into_iter().find(|&it| !is_dmon && line.contains(it));
        let separator = separator.or((!is_dmon).then_some(','));
        let columns: Vec<_> =
            cells(line.trim_start_matches('#'), separator).map(Column::named).collect();
        let is_measure =
            |column: &Column| !matches!(column, Column::Time | Column::Gpu | Column::Unused);
        let is_header =
            columns.iter().any(is_measure) && (!is_dmon || columns.contains(&Column::Gpu));
        if is_header {
            (self.columns, self.separator) = (columns, separator);
        }
        is_header
    }

    fn read_row(&mut self, line: &str, log: &mut Log) -> bool {
        let row: Vec<_> = self.columns.iter().copied().zip(cells(line, self.separator)).collect();
        let is_row =
            row.len() == self.columns.len() && !line.starts_with('#') && !line.contains("kernel: ");
        let is_error = line.starts_with("Unable to determine the device handle")
            || line.starts_with("No devices were found");
        let cell = |wanted| row.iter().find(|(column, _)| *column == wanted).map(|&(_, text)| text);
        if is_error {
            let index = self.gpus.len().saturating_sub(1);
            self.compare(index, Sample { is_lost: true, ..Sample::default() }, line, log);
        } else if is_row && let Some(index) = self.index_of(cell(Column::Gpu).unwrap_or_default()) {
            match cell(Column::Time).and_then(Stamp::find) {
                Some(stamp) => log.clock.set(Some(stamp)),
                None if index == 0 => log.clock.advance(INTERVAL),
                None => {}
            }
            let sample = sample(&row, self.gpus[index].last);
            self.compare(index, sample, line, log);
        }
        is_error || is_row && self.separator.is_some()
    }

    fn index_of(&mut self, name: &str) -> Option<usize> {
        let known = self.gpus.iter().position(|gpu| gpu.name == name);
        let is_name = self.separator.is_some() || name.parse::<u8>().is_ok();
        if known.is_some() || !is_name || self.gpus.len() == MOST_GPUS {
            return known;
        }
        self.gpus.push(Gpu { name: name.into(), last: Sample::default(), most_lanes: None });
        Some(self.gpus.len() - 1)
    }

    /// Makes an event of each change since the GPU's last row.
    fn compare(&mut self, index: usize, is: Sample, line: &str, log: &mut Log) {
        let mut add = |sign: Sign| log.add(Subject::Sampled(index as u8), sign, line);
        let Some(gpu) = self.gpus.get_mut(index) else { return add(Symptom::OffBus.into()) };
        let was = gpu.last;
        if is.is_lost {
            gpu.last.is_lost = true;
            return add(Symptom::OffBus.into());
        }
        gpu.last = is;
        let has_risen =
            |was: Option<f64>, is: Option<f64>| was.zip(is).is_some_and(|(was, is)| is > was);
        let was_narrow = has_risen(was.lanes, gpu.most_lanes);
        let is_narrow = has_risen(is.lanes, gpu.most_lanes);
        gpu.most_lanes = if is_narrow { gpu.most_lanes } else { is.lanes.or(gpu.most_lanes) };
        let celsius = is.celsius.unwrap_or(TOO_HOT) as u32;
        let changes = [
            (was.is_lost, Sign::LinkBack),
            (was.is_hot && !is.is_hot || was.is_braking && !is.is_braking, Sign::Relief),
            (is.is_hot, Symptom::Hot { celsius, fan_stopped: is.fan_stopped }.into()),
            (
                is.is_braking && !was.is_braking,
                Symptom::WeakSupply { watts: is.watts.map(|it| it as u32) }.into(),
            ),
            (is_narrow && !was_narrow, Symptom::LaneLost.into()),
            (was_narrow && !is_narrow, Sign::LanesBack),
            (has_risen(was.ecc_errors, is.ecc_errors), Symptom::Ecc.into()),
            (has_risen(was.replays, is.replays), Symptom::Corrected(Flaw::BadTlp).into()),
        ];
        for (_, sign) in changes.into_iter().filter(|(happened, _)| *happened) {
            add(sign);
        }
    }
}

fn cells(line: &str, separator: Option<char>) -> impl Iterator<Item = &str> {
    let parts = line.split(move |c: char| separator.map_or(c.is_whitespace(), |it| c == it));
    parts
        .filter(move |part| separator.is_some() || !part.is_empty())
        .map(|part| part.trim().trim_matches('"').trim())
}

fn sample(row: &[(Column, &str)], last: Sample) -> Sample {
    /// NVML's bits for the two thermal slowdowns and for the power brake.
    const THERMAL: u64 = 0x20 | 0x40;
    const BRAKE: u64 = 0x80;
    let mut sample = Sample::default();
    for &(column, text) in row {
        let number =
            text.split([' ', '%']).next().and_then(|it| it.replace(',', ".").parse::<f64>().ok());
        let is_active = text.eq_ignore_ascii_case("active") || number.is_some_and(|it| it > 0.0);
        let reasons = hex(text).unwrap_or(0);
        match column {
            Column::Celsius => sample.celsius = number,
            Column::Watts => sample.watts = number,
            Column::Fan => sample.fan_stopped = number == Some(0.0),
            Column::ThermalSlowdown => sample.is_hot |= is_active,
            Column::PowerBrake => sample.is_braking |= is_active,
            Column::Reasons => {
                sample.is_hot |= reasons & THERMAL != 0;
                sample.is_braking |= reasons & BRAKE != 0;
            }
            Column::Lanes => sample.lanes = number,
            Column::EccErrors => sample.ecc_errors = number,
            Column::Replays => sample.replays = number,
            Column::Time | Column::Gpu | Column::Unused => continue,
        }
        sample.is_lost |= LOST.iter().any(|words| text.contains(words));
    }
    sample.is_hot |= sample.celsius.is_some_and(|celsius| celsius >= TOO_HOT);
    // dmon shows a lost GPU as dashes, as it does a sensor that a GPU never had.
    let has_dashes = row.contains(&(Column::Celsius, "-")) && sample.watts.is_none();
    sample.is_lost |= has_dashes && last.celsius.is_some();
    sample
}
