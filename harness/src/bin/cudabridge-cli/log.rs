//! `log`: the entries of every process, in the order that they were written.

use std::io::{self, IsTerminal};
use std::time::Duration;

use egpusim_admin::log::{Config, Level, Line, Reader};
use serde_json::{Value, json};

use crate::Session;
use crate::failure::{Exit, Failure, Result};
use crate::machine::watch_for_interrupt;
use crate::output::Output;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub fn run(Session { options, out }: &Session) -> Result {
    let folder = Config::default().folder;
    let unreadable = |error| {
        Failure::new(Exit::Initialisation, format!("cannot read {}: {error}", folder.display()))
    };
    let mut reader = Reader::new(&folder, options.level.unwrap_or(Level::Trace));
    let mut lines = reader.last(options.lines()).map_err(unreadable)?;
    if options.force {
        let is_interrupted = watch_for_interrupt()?;
        while !is_interrupted() {
            lines.iter().try_for_each(|line| out.either(&to_json(line), to_text(out, line)))?;
            std::thread::sleep(LOOK_INTERVAL);
            lines = reader.more().map_err(unreadable)?;
        }
        return lines.iter().try_for_each(|line| out.either(&to_json(line), to_text(out, line)));
    }
    let entries: Vec<_> = lines.iter().map(to_json).collect();
    let text = match &lines[..] {
        [] => format!(
            "No such entries in {}. `config set log_level` sets what is kept.",
            folder.display()
        ),
        lines => lines.iter().map(|line| to_text(out, line)).collect::<Vec<_>>().join("\n"),
    };
    out.either(&json!({ "directory": folder.to_string_lossy(), "entries": entries }), text)
}

/// In a pipe, a line is just as the file has it.
fn to_text(out: &Output, line: &Line) -> String {
    if io::stdout().is_terminal() {
        out.paint(line.level.style(), &line.text)
    } else {
        line.text.clone()
    }
}

fn to_json(line: &Line) -> Value {
    json!({
        "time": line.time,
        "simulated_seconds": line.simulated_seconds,
        "level": line.level.to_string(),
        "category": line.category.to_string(),
        "message": line.message,
    })
}
