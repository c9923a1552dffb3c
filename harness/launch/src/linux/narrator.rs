//! Shows a run's timeline as it happens, for a guest takes a while.

use std::io::{self, Write};

use egpusim_scenario::Scenario;
use egpusim_sim::{Level, Observer, Record};
use egpusim_testbed::Entry;
use egpusim_testbed::records::ROUTINE_KERNEL_LINE;

/// How much of the timeline goes to standard error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Narration {
    #[default]
    Nothing,
    Timeline,
    /// With every line of the guest's log.
    WholeLog,
}

pub struct Narrator {
    narration: Narration,
    names_gpus: bool,
    last: Option<Entry>,
}

impl Narrator {
    pub fn new(narration: Narration, scenario: &Scenario) -> Self {
        Self { narration, names_gpus: scenario.machine.gpus > 1, last: None }
    }
}

impl Observer for Narrator {
    fn observe(&mut self, record: &Record<'_>) {
        let is_shown = match self.narration {
            Narration::Nothing => false,
            Narration::WholeLog if *record.kind == ROUTINE_KERNEL_LINE => true,
            _ => record.kind.level >= Level::Notable,
        };
        if !is_shown {
            return;
        }
        let entry = Entry::from(record);
        if self.last.as_ref().is_none_or(|last| (last.gpu, &last.text) != (entry.gpu, &entry.text))
        {
            // If that is closed, there is nobody left to tell.
            _ = writeln!(io::stderr(), "{}", entry.line(self.names_gpus, 1));
        }
        self.last = Some(entry);
    }
}
