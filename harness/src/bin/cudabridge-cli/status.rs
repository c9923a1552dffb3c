//! `status`: the state, the last error and the health.

use anstyle::Style;
use egpusim_admin::{Metrics, state_text};
use egpusim_driver::{State, Status};
use serde::Serialize;

use crate::Session;
use crate::failure::Result;
use crate::machine::{Machine, describe};
use crate::output::{BAD, DOUBTFUL, Field, GOOD, Output};

/// The JSON of `status` and `monitor`.
#[derive(Serialize)]
pub struct Report {
    pub state: &'static str,
    pub error: &'static str,
    pub health: Health,
}

#[derive(Serialize)]
pub struct Health {
    pub temperature: i32,
    pub power_draw: i32,
    pub link_error_rate: f64,
    pub bandwidth_utilization: f32,
    pub packets_sent: u64,
    pub packets_received: u64,
    pub errors_corrected: u64,
    pub errors_uncorrected: u64,
}

impl Report {
    pub fn new(status: Status, metrics: &Metrics) -> Self {
        let health = Health {
            temperature: metrics.celsius(),
            power_draw: metrics.watts(),
            link_error_rate: metrics.health.link_error_rate,
            bandwidth_utilization: metrics.health.link_utilization as f32,
            packets_sent: metrics.packets.sent,
            packets_received: metrics.packets.received,
            errors_corrected: metrics.health.errors_corrected,
            errors_uncorrected: metrics.health.errors_uncorrected,
        };
        Self { state: state_text(status.state), error: describe(status.error), health }
    }
}

impl Health {
    /// Temperature, power, error rate, packets sent, packets received and bandwidth use, as text.
    pub fn cells(&self) -> [String; 6] {
        [
            format!("{}°C", self.temperature),
            format!("{} W", self.power_draw),
            format!("{:.4}%", self.link_error_rate * 100.0),
            self.packets_sent.to_string(),
            self.packets_received.to_string(),
            format!("{:.1}%", self.bandwidth_utilization * 100.0),
        ]
    }

    fn fields(&self, out: &Output) -> Vec<Field> {
        let [temperature, power, error_rate, sent, received, bandwidth] = self.cells();
        let mut fields = vec![
            ("Temperature", out.paint(temperature_style(self.temperature), temperature)),
            ("Power Draw", power),
            ("Error Rate", error_rate),
            ("Bandwidth Usage", bandwidth),
            ("TX Packets", sent),
            ("RX Packets", received),
        ];
        let errors = [
            ("Errors Corrected", self.errors_corrected),
            ("Errors Uncorrected", self.errors_uncorrected),
        ];
        fields.extend(errors.iter().filter(|it| it.1 > 0).map(|it| (it.0, it.1.to_string())));
        fields
    }
}

pub fn run(session: &Session) -> Result {
    let out = &session.out;
    let (status, metrics) =
        Machine::find(session)?.map(|machine| machine.read()).unwrap_or_default();
    let report = Report::new(status, &metrics);
    let mut fields = vec![("State", out.paint(state_style(status.state), report.state))];
    fields.extend(status.error.map(|_| ("Last Error", out.paint(BAD, report.error))));
    if status.state.is_usable() {
        fields.extend(report.health.fields(out));
    }
    out.either(&report, out.section("eGPU Status", &fields))
}

pub fn temperature_style(celsius: i32) -> Style {
    match celsius {
        ..70 => GOOD,
        70..85 => DOUBTFUL,
        _ => BAD,
    }
}

pub fn state_style(state: State) -> Style {
    match state {
        State::Connected => GOOD,
        State::Disconnected | State::Error | State::ForceDisconnect => BAD,
        _ => DOUBTFUL,
    }
}
