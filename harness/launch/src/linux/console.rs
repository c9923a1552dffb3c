//! The guest's log: each line goes on the timeline, and those that tell of a crash are findings.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;

use egpusim_scenario::findings::{HUNG_TASK, OOPS, PANIC};
use egpusim_sim::{Kind, Span};
use egpusim_testbed::Rig;
use egpusim_testbed::records::{KERNEL_LINE, ROUTINE_KERNEL_LINE};

use super::Error;
use super::stopwatch::Stopwatch;

/// Priorities as in syslog. Those from 8 on are of lines that user space wrote.
const ERROR: u8 = 3;
const INFO: u8 = 6;
const DEBUG: u8 = 7;
const USUAL_LOCKUP_SECONDS: u16 = 20;
/// A hang that has really had this long is one, however much more the host has added.
const SURE_HANG: Span = Span::secs(60);
const LINES_KEPT: usize = 15;

#[derive(Default)]
pub struct Console {
    file: Option<File>,
    /// Whether the guest's first process has started, so that lines are about our machine.
    pub has_booted: bool,
    has_crashed: bool,
    recent: VecDeque<String>,
    first_warning: Option<String>,
    warnings: usize,
    excused_hangs: usize,
}

/// `<6>[    1.234567] text`.
#[derive(Debug, PartialEq)]
struct Line<'a> {
    priority: u8,
    /// As `dmesg` would print it.
    stamped: &'a str,
    text: &'a str,
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Self {
        let marked = line.strip_prefix('<').and_then(|rest| rest.split_once('>'));
        let marked = marked.and_then(|(number, rest)| Some((number.parse().ok()?, rest)));
        let (priority, stamped) = marked.unwrap_or((INFO, line));
        let text = stamped.strip_prefix('[').and_then(|rest| rest.split_once("] "));
        Self { priority, stamped, text: text.map_or(stamped, |(_, text)| text) }
    }

    fn crash(&self) -> Option<&'static Kind> {
        let begins = |starts: &[&str]| starts.iter().any(|start| self.text.starts_with(start));
        let is_hang = begins(&["watchdog: BUG: soft lockup", "BUG: workqueue lockup"])
            || (begins(&["INFO: task "]) && self.text.contains(" for more than "))
            || (begins(&["rcu: INFO: ", "INFO: rcu"]) && self.text.contains("stall"))
            || self.text.contains("Watchdog detected hard LOCKUP");
        if self.priority > DEBUG {
            None
        } else if begins(&["Kernel panic"]) {
            Some(&PANIC)
        } else if is_hang {
            Some(&HUNG_TASK)
        } else {
            begins(&["Oops", "BUG: ", "kernel BUG at", "general protection fault"]).then_some(&OOPS)
        }
    }

    /// Whether a hang was mostly time in which the host did not let the guest run.
    fn blames_the_host(&self, stopwatch: &Stopwatch) -> bool {
        let figure =
            [" more than ", " stuck for "].iter().find_map(|words| self.text.split_once(words));
        let digits = figure.and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next());
        let seconds = digits.and_then(|it| it.parse::<u16>().ok()).unwrap_or(USUAL_LOCKUP_SECONDS);
        let stated = Span::secs(seconds.into());
        stopwatch.share_of_last(stated) < (stated / 2).min(SURE_HANG)
    }

    /// Enumeration says a hundred things about addresses.
    fn is_routine(&self, has_booted: bool) -> bool {
        let is_addresses =
            ["[mem ", "[io ", "[bus ", "busn_res"].iter().any(|it| self.text.contains(it));
        let is_short_of_memory =
            self.text.contains("[mem ") && self.text.contains("failed to assign");
        match self.priority {
            ..=ERROR => false,
            _ if !has_booted => true,
            INFO => is_addresses && !is_short_of_memory,
            priority => priority == DEBUG,
        }
    }
}

impl Console {
    pub fn new(file: Option<File>) -> Self {
        Self { file, ..Self::default() }
    }

    pub fn take(&mut self, line: &str, rig: &Rig, stopwatch: &Stopwatch) -> Result<(), Error> {
        let line = line.trim_end().replace(|c: char| c.is_control(), " ");
        let line = Line::parse(&line);
        if let Some(file) = &mut self.file {
            let written = writeln!(file, "{}", line.stamped);
            written.map_err(|error| Error::Write("the kernel log".into(), error))?;
        }
        self.recent.push_back(line.stamped.into());
        self.recent.drain(..self.recent.len().saturating_sub(LINES_KEPT));
        let is_routine = line.is_routine(self.has_booted) && !self.has_crashed;
        let kind = if is_routine { &ROUTINE_KERNEL_LINE } else { &KERNEL_LINE };
        rig.trace().describe(rig.now(), kind, &[line.priority.into()], line.text);
        match line.crash() {
            Some(&HUNG_TASK) if line.blames_the_host(stopwatch) => self.excused_hangs += 1,
            // One oops has several such lines.
            Some(&OOPS) if self.has_crashed => {}
            Some(crash) => {
                self.has_crashed = true;
                rig.trace().describe(rig.now(), crash, &[], line.text);
            }
            None if line.priority <= DEBUG && line.text.starts_with("WARNING: ") => {
                self.first_warning.get_or_insert(line.text.into());
                self.warnings += 1;
            }
            None => {}
        }
        Ok(())
    }

    pub fn has_crashed(&self) -> bool {
        self.has_crashed
    }

    pub fn last_lines(&self) -> String {
        Vec::from_iter(self.recent.iter().map(String::as_str)).join("\n")
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(first) = &self.first_warning {
            let times = if self.warnings > 1 {
                format!(" {} times, first", self.warnings)
            } else {
                String::new()
            };
            notes.push(format!("the kernel warned{times}: {first}"));
        }
        if self.excused_hangs > 0 {
            notes.push("the kernel reported a hang just after the host had kept it waiting".into());
        }
        notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_own_reports_of_a_crash_or_a_hang_are_findings() {
        let crash = |line| Line::parse(line).crash().map(|kind| kind.name);
        assert_eq!(
            crash("<0>[ 9.1] Kernel panic - not syncing: sysrq triggered crash"),
            Some("panic")
        );
        assert_eq!(crash("<1>[ 9.1] BUG: kernel NULL pointer dereference"), Some("oops"));
        assert_eq!(crash("<4>[ 9.1][  T71] Oops: general protection fault"), Some("oops"));
        assert_eq!(
            crash("<3>[ 9.1] INFO: task a:7 blocked for more than 120 seconds."),
            Some("hung-task")
        );
        assert_eq!(crash("<0>[ 9.1] watchdog: BUG: soft lockup - CPU#0 stuck"), Some("hung-task"));
        assert_eq!(crash("<6>[ 9.1] nouveau: no BUG: here"), None);
        assert_eq!(crash("<12>[ 9.1] BUG: a program wrote this to /dev/kmsg"), None);
    }
}
