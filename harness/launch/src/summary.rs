//! What `egpusim exec` says when the program has ended.

use egpusim_scenario::Outcome;
use egpusim_serve::session::{Settings, Tally, numbered};
use egpusim_sim::Span;

use crate::Run;

impl Run {
    pub fn summary(&self, settings: &Settings) -> String {
        let (report, processes) = (&self.report, self.tallies.len());
        let mut lines = vec![self.work(settings)];
        lines.extend(
            self.unrepeatable.iter().map(|why| format!("this run may not repeat exactly: {why}")),
        );
        for (_, path) in settings.outputs.named().filter(|_| processes > 1) {
            let last = numbered(path, processes);
            let (first, last) = (path.display(), last.display());
            lines.push(format!("each process has its own file, from {first} to {last}"));
        }
        let is_eventful = !report.faults.is_empty()
            || report.error.is_some()
            || report.outcome == Outcome::Recovered;
        if !is_eventful {
            lines.extend(report.notes.iter().cloned());
            lines.extend(report.problems.iter().map(ToString::to_string));
        }
        let lines = Vec::from_iter(lines.iter().map(|line| format!("egpusim: {line}"))).join("\n");
        if is_eventful { format!("\n{report}\n{lines}") } else { lines }
    }

    fn work(&self, settings: &Settings) -> String {
        let tally: Tally = self.tallies.iter().copied().sum();
        if !tally.has_work() {
            return "no GPU work ran".into();
        }
        let Tally { launches, copied_bytes, .. } = tally;
        let [copies, kernels, link] =
            [tally.copy_time, tally.kernel_time, tally.link_time].map(Span::picos);
        let machine = &settings.scenario.machine;
        let processes = match self.tallies.len() {
            1 => String::new(),
            count => format!(" in {count} processes"),
        };
        format!(
            "simulated time on {} over {}{processes}: {copies} in copies ({}), {kernels} in kernels \
             ({launches} launched), {link} waiting on the link",
            machine.gpu,
            machine.link,
            size(copied_bytes),
        )
    }
}

fn size(bytes: u64) -> String {
    let unit = (bytes.max(1).ilog2() / 10).min(4);
    let count = (bytes as f64 / 1024_f64.powi(unit as i32) * 10.0).round() / 10.0;
    format!("{count} {}", ["B", "KiB", "MiB", "GiB", "TiB"][unit as usize])
}
