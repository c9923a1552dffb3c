//! A trace in other tools' formats.

mod pcapng;
mod perfetto;

use std::io::Write;
use std::path::Path;

use crate::report::Page;
use crate::{Detail, Error, Reader};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Lanes, curves and events, for ui.perfetto.dev (.pftrace, .perfetto-trace, .perfetto, .pb)
    Perfetto,
    /// Packets, for Wireshark and tshark (.pcapng)
    Pcapng,
    /// The page that --report writes (.html)
    Html,
}

impl Format {
    /// The format that a file's extension names.
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "pftrace" | "perfetto-trace" | "perfetto" | "pb" => Some(Self::Perfetto),
            "pcapng" => Some(Self::Pcapng),
            "html" | "htm" => Some(Self::Html),
            _ => None,
        }
    }

    /// Refuses a trace that has nothing for this format.
    pub fn check(self, trace: &Reader) -> Result<(), Error> {
        match (self, trace.inputs().detail) {
            (Self::Pcapng, Detail::Events | Detail::Accesses) => Err(Error::NoPackets),
            _ => Ok(()),
        }
    }
}

/// Writes the rest of `trace` to `out`.
pub fn export(trace: &mut Reader, format: Format, out: impl Write) -> Result<(), Error> {
    match format {
        Format::Perfetto => perfetto::write(trace, out),
        Format::Pcapng => pcapng::write(trace, out),
        Format::Html => {
            let mut page = Page::new(trace.inputs(), &trace.inputs().to_scenario()?);
            trace.try_for_each(|entry| entry.map(|entry| page.add(&entry)))?;
            Ok(page.write(out)?)
        }
    }
}
