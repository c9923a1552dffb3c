//! What `egpusim exec` says when the program has ended.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;

use egpusim_scenario::Outcome;
use egpusim_sim::Span;
use egpusim_testbed::Report;
use nix::sys::signal::Signal;

use crate::session::numbered;
use crate::{Run, Tally};

impl Run {
    /// The closing summary, given [`Self::report`].
    pub fn summary(&self, report: &Report) -> String {
        let scenario = &self.settings.scenario;
        let mut lines = vec![self.work()];
        let accounts = self.processes.iter().flat_map(|process| &process.account);
        let reasons: BTreeSet<_> =
            accounts.flat_map(|account| account.unrepeatable.as_deref()).collect();
        lines.extend(reasons.iter().map(|why| format!("this run may not repeat exactly: {why}")));
        match self.status.and_then(|status| status.signal()) {
            Some(signal) if signal == Signal::SIGKILL as i32 => lines.push(format!(
                "the program {}; if nobody sent that, the host ran out of memory",
                self.ending()
            )),
            Some(_) => lines.push(format!("the program {}", self.ending())),
            None => {}
        }
        let outputs = &self.settings.outputs;
        for path in outputs.trace.iter().chain(&outputs.report).filter(|_| self.processes.len() > 1)
        {
            let last = numbered(path, self.processes.len());
            lines.push(format!(
                "each process has its own file, from {} to {}",
                path.display(),
                last.display()
            ));
        }
        let is_eventful = !scenario.faults.is_empty() || report.outcome != Outcome::Unaffected;
        let has_story = is_eventful && !report.timeline.is_empty();
        if !has_story {
            lines.extend(report.problems.iter().cloned());
        }
        let lines = Vec::from_iter(lines.iter().map(|line| format!("egpusim: {line}"))).join("\n");
        if has_story { format!("\n{report}\n{lines}") } else { lines }
    }

    fn work(&self) -> String {
        let tally = self.tally();
        if !tally.has_work() {
            return "no GPU work ran".into();
        }
        let Tally { launches, copied_bytes, .. } = tally;
        let [copies, kernels, link] =
            [tally.copy_time, tally.kernel_time, tally.link_time].map(Span::picos);
        let machine = &self.settings.scenario.machine;
        let processes = match self.processes.len() {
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
