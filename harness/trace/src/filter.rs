//! Picks entries out of a trace.

use egpusim_sim::Span;

use crate::{Class, Entry};

/// An entry must pass every test that is given.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// This level and those after it
    #[arg(long, ignore_case = true)]
    pub level: Option<Class>,
    /// Only these sources, names or source/name pairs, such as driver,doorbell,pcie/tlp
    #[arg(long, value_delimiter = ',')]
    pub kind: Vec<String>,
    /// Only this GPU, counted from 0
    #[arg(long, value_name = "N")]
    pub gpu: Option<u8>,
    /// Nothing before this time since power-on
    #[arg(long, value_name = "TIME", value_parser = egpusim_scenario::parse_time)]
    pub from: Option<Span>,
    /// Nothing after this time since power-on
    #[arg(long, value_name = "TIME", value_parser = egpusim_scenario::parse_time)]
    pub to: Option<Span>,
    /// Only entries whose line holds this text
    #[arg(long, value_name = "TEXT")]
    pub grep: Option<String>,
}

impl Filter {
    /// `usual` is the level when neither a level nor a kind is given.
    pub fn accepts(&self, entry: &Entry, usual: Class) -> bool {
        let (time, kind) = (entry.time.elapsed(), &entry.kind);
        let is_named = |name: &String| match name.split_once('/') {
            Some((source, name)) => kind.source == source && kind.name == name,
            None => kind.source == *name || kind.name == *name,
        };
        self.level.or(self.kind.is_empty().then_some(usual)).is_none_or(|level| kind.class >= level)
            && (self.kind.is_empty() || self.kind.iter().any(is_named))
            && self.gpu.is_none_or(|gpu| entry.gpu == gpu)
            && self.from.is_none_or(|from| time >= from)
            && self.to.is_none_or(|to| time <= to)
            && self.grep.as_ref().is_none_or(|text| entry.to_string().contains(text))
    }
}
