//! The report: one HTML page that needs nothing else.
//!
//! A run's data goes into the page as JSON, and the page's script shows every string as text.

mod drawing;

use std::io::{self, Write};

use egpusim_scenario::Scenario;
use egpusim_testbed::records::CONCLUDED;
use serde::Serialize;
use serde_json::{Map, Value, json};

use self::drawing::{Drawing, nanos};
use crate::records::{COUNTER, END, PROBLEM};
use crate::timeline::Timeline;
use crate::{Class, Entry, Error, Inputs};

const MOST_EVENTS: usize = 10_000;
const MOST_NOTES: usize = 1000;
const LONGEST_SENTENCE: usize = 2000;

/// A report in the making.
pub struct Page {
    facts: Map<String, Value>,
    timeline: Timeline<Drawing>,
    is_concluded: bool,
    events: Vec<Value>,
    events_left_out: u64,
    counters: Vec<(String, u64)>,
    problems: Vec<String>,
}

impl Page {
    pub fn new(inputs: &Inputs, scenario: &Scenario) -> Self {
        let facts = [
            ("process", json!(inputs.process)),
            ("description", json!(scenario.description)),
            ("release", json!(inputs.release)),
            ("scenario", json!(inputs.scenario)),
            ("link", json!(scenario.machine.link.to_string())),
            ("gpu", json!(scenario.machine.gpu.to_string())),
            ("gpus", json!(scenario.machine.gpus)),
            ("seed", json!(scenario.seed.to_string())),
            ("thermalLimit", json!(scenario.policy.thermal_limit)),
        ];
        Self {
            facts: facts.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            timeline: Timeline::new(Drawing::default()),
            is_concluded: false,
            events: Vec::new(),
            events_left_out: 0,
            counters: Vec::new(),
            problems: Vec::new(),
        }
    }

    pub fn add(&mut self, entry: &Entry) {
        match entry.values[..] {
            [digest, passed] if entry.is(&END) => {
                let (outcome, digest) = (sentence(entry), format!("{digest:016x}"));
                let verdict =
                    json!({ "outcome": outcome, "digest": digest, "passed": passed != 0 });
                self.facts.insert("verdict".into(), verdict);
            }
            [count] if entry.is(&COUNTER) => keep(&mut self.counters, (sentence(entry), count)),
            [] if entry.is(&PROBLEM) => keep(&mut self.problems, sentence(entry)),
            // The last checks disconnect a healthy GPU, which would be a misleading last act.
            _ if self.is_concluded => {}
            _ => {
                self.is_concluded = entry.is(&CONCLUDED);
                self.timeline.draw(entry);
                if entry.kind.class >= Class::Notable {
                    self.add_event(entry);
                }
            }
        }
    }

    pub fn write(mut self, out: impl Write) -> io::Result<()> {
        self.timeline.finish();
        let run = json!({
            "facts": self.facts,
            "end": nanos(self.timeline.end),
            "lanes": self.timeline.canvas.to_json(),
            "events": self.events,
            "eventsLeftOut": self.events_left_out,
            "counters": self.counters,
            "problems": self.problems,
        });
        let script = concat!(include_str!("timeline.js"), include_str!("run.js"));
        write_page(out, include_str!("run.html"), script, &run)
    }

    fn add_event(&mut self, entry: &Entry) {
        if self.events.len() == MOST_EVENTS {
            self.events_left_out += 1;
            return;
        }
        let text = if entry.detail.is_empty() { entry.kind.name.clone() } else { sentence(entry) };
        self.events.push(json!({
            "time": nanos(entry.time),
            "gpu": entry.gpu,
            "source": entry.kind.source,
            "class": entry.kind.class.to_string(),
            "text": text,
        }));
    }
}

/// Which of a program's processes a page shows. That is the first of its facts.
pub fn process_in(page: &str) -> Option<usize> {
    page.split_once(r#"{"facts":{"process":"#)?.1.split(',').next()?.parse().ok()
}

/// One line of the page that lists several runs.
#[derive(Serialize)]
pub struct IndexRow {
    pub scenario: String,
    pub description: String,
    pub passed: bool,
    pub verdict: String,
    /// The name of the run's own page, which lies beside the index.
    pub page: Option<String>,
}

pub fn write_index(out: impl Write, rows: &[IndexRow]) -> Result<(), Error> {
    Ok(write_page(out, include_str!("index.html"), include_str!("index.js"), &json!(rows))?)
}

fn write_page(mut out: impl Write, body: &str, script: &str, data: &Value) -> io::Result<()> {
    // Without a `<`, no string can close the element that holds the data.
    let data = data.to_string().replace('<', "\\u003c");
    let (style, common) = (include_str!("page.css"), include_str!("page.js"));
    let page = format!(
        include_str!("page.html"),
        style = style,
        body = body,
        data = data,
        common = common,
        script = script
    );
    out.write_all(page.as_bytes())?;
    out.flush()
}

fn keep<T>(list: &mut Vec<T>, item: T) {
    list.extend((list.len() < MOST_NOTES).then_some(item));
}

fn sentence(entry: &Entry) -> String {
    entry.text().chars().take(LONGEST_SENTENCE).collect()
}
