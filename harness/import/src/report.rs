//! The scenario as text, with comments that say where each fault came from.

use std::path::Path;

use egpusim_scenario::Scenario;
use egpusim_sim::Span;

use crate::Import;
use crate::event::Quote;
use crate::explain::explain;
use crate::plan::{LONGEST_GAP, Step};

const MOST_LISTED: usize = 10;

impl Import {
    /// A scenario file. With `explained`, its comments also weigh the causes of each incident.
    pub fn to_toml(&self, explained: bool) -> String {
        let bare = Scenario { faults: Vec::new(), ..self.plan.scenario.clone() };
        let mut text = comments(self.preface()) + &bare.to_toml(Path::new(""));
        for (step, fault) in self.plan.steps.iter().zip(&self.plan.scenario.faults) {
            text += &format!("\n{}{}", comments(describe(step, explained)), fault.to_toml());
        }
        text
    }

    fn preface(&self) -> Vec<String> {
        let survey = &self.survey;
        let mut lines =
            vec!["Each fault is the likeliest cause of the lines quoted above it.".to_owned()];
        if survey.boots > 1 {
            let others = boots_note(&survey.faulty);
            lines.push(format!("This is boot {} of {}; {others}.", survey.chosen, survey.boots));
        }
        let left_out = &self.plan.left_out;
        for (number, cause) in left_out.iter().take(MOST_LISTED) {
            let seen = explain(*cause).seen;
            lines.push(format!("No room in this run for --incident {number}: {seen}."));
        }
        if left_out.len() > MOST_LISTED {
            lines.push(format!("Nor for {} more.", left_out.len() - MOST_LISTED));
        }
        if let dropped @ 1.. = survey.dropped {
            lines.push(format!("{dropped} repeated lines were past the limit, and were not used."));
        }
        lines.extend(survey.cut.iter().map(|error| format!("The input ends early: {error}.")));
        lines
    }
}

fn describe(Step { number, incident, shortened_from }: &Step, explained: bool) -> Vec<String> {
    let explanation = explain(incident.cause);
    let quote = |Quote { line, text }: &Quote| format!("line {line}: {text}");
    let mut lines = vec![format!("Incident {number}: {}.", explanation.seen)];
    if explained {
        lines.push(format!("First event, {}", quote(&incident.first)));
    }
    if !explained || incident.first != incident.evidence {
        lines.push(format!("From {}", quote(&incident.evidence)));
    }
    if incident.lines > 1 {
        lines.push(format!("{} lines are taken as this one fault.", incident.lines));
    }
    if let Some(gap) = *shortened_from {
        let (gap, limit) = (Span::secs(gap.as_secs()), Span::from(LONGEST_GAP));
        lines.push(format!("The {gap} before it are shortened to {limit}."));
    }
    if explained {
        lines.push("Candidate causes:".into());
        lines.extend(explanation.candidates.iter().map(|candidate| format!("  - {candidate}")));
        lines.push(format!("The log cannot tell {}.", explanation.undecidable));
    }
    lines
}

fn comments(lines: Vec<String>) -> String {
    lines.iter().map(|line| format!("# {line}\n")).collect()
}

pub fn boots_note(faulty: &[usize]) -> String {
    let numbers: Vec<_> = faulty.iter().map(usize::to_string).collect();
    format!("--boot can be {}", numbers.join(", "))
}

pub fn ignored_note(ignored: u64) -> String {
    if ignored == 0 {
        return String::new();
    }
    format!(" ({ignored} are errors of other devices; if one is the eGPU's, name it with --device)")
}
