//! Standard output: text, which is coloured even in a pipe, or JSON.

use std::fmt::Display;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use crate::arguments::Options;
use crate::failure::Result;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// A label and its value.
pub type Field = (&'static str, String);

pub struct Output {
    pub is_json: bool,
    pub is_coloured: bool,
}

impl Output {
    pub fn new(options: &Options) -> Self {
        let is_declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self {
            is_json: options.json,
            is_coloured: !(options.no_color || options.json || is_declined),
        }
    }

    pub fn paint(&self, style: Style, text: impl Display) -> String {
        let style = if self.is_coloured { style } else { Style::new() };
        format!("{style}{text}{style:#}")
    }

    pub fn heading(&self, text: impl Display) -> String {
        self.paint(AnsiColor::Cyan.on_default().bold(), text)
    }

    /// A heading, and its fields in two columns.
    pub fn section(&self, title: &str, fields: &[Field]) -> String {
        let width = fields.iter().map(|(label, _)| label.len() + 1).max().unwrap_or(0);
        let row = |(label, value): &Field| format!("\n  {:width$} {value}", format!("{label}:"));
        self.heading(title) + &fields.iter().map(row).collect::<String>()
    }

    pub fn line(&self, text: impl Display) -> Result {
        Ok(writeln!(io::stdout(), "{text}")?)
    }

    /// One value on one line.
    pub fn json(&self, value: &impl Serialize) -> Result {
        let mut bytes = Vec::new();
        value
            .serialize(&mut Serializer::with_formatter(&mut bytes, Layout))
            .map_err(io::Error::from)?;
        self.line(String::from_utf8_lossy(&bytes))
    }

    /// Whichever of the two forms was asked for.
    pub fn either(&self, json: &impl Serialize, text: impl Display) -> Result {
        if self.is_json { self.json(json) } else { self.line(text) }
    }
}

/// The interface fixes the decimals of its fractions: six for an `f64`, and four for an `f32`.
struct Layout;

impl Formatter for Layout {
    fn write_f64<W: ?Sized + Write>(&mut self, to: &mut W, value: f64) -> io::Result<()> {
        write!(to, "{value:.6}")
    }

    fn write_f32<W: ?Sized + Write>(&mut self, to: &mut W, value: f32) -> io::Result<()> {
        write!(to, "{value:.4}")
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, to: &mut W, first: bool) -> io::Result<()> {
        to.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, to: &mut W) -> io::Result<()> {
        to.write_all(b": ")
    }
}
