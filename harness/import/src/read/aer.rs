//! AER's reports. Each takes several lines, of which an excerpt may have any.

use egpusim_spec::port::Bdf;

use super::Log;
use super::kernel::{between, hex, parse_address};
use crate::event::{Flaw, Sign, Subject, Symptom};

/// Linux's name for an error, its bit in the status register, and what it shows.
type Name = (&'static str, u32, Symptom);

/// Older kernels spell the names out, so each has two rows.
pub const CORRECTED: [Name; 10] = [
    ("RxErr", 0, Symptom::Corrected(Flaw::Signal)),
    ("BadTLP", 6, Symptom::Corrected(Flaw::BadTlp)),
    ("BadDLLP", 7, Symptom::Corrected(Flaw::Signal)),
    ("Rollover", 8, Symptom::Corrected(Flaw::ReplayTimeout)),
    ("Timeout", 12, Symptom::Corrected(Flaw::ReplayTimeout)),
    ("Receiver Error", 0, Symptom::Corrected(Flaw::Signal)),
    ("Bad TLP", 6, Symptom::Corrected(Flaw::BadTlp)),
    ("Bad DLLP", 7, Symptom::Corrected(Flaw::Signal)),
    ("RELAY_NUM Rollover", 8, Symptom::Corrected(Flaw::ReplayTimeout)),
    ("Replay Timer Timeout", 12, Symptom::Corrected(Flaw::ReplayTimeout)),
];

pub const UNCORRECTED: [Name; 14] = [
    ("DLP", 4, Symptom::Uncorrected),
    ("SDES", 5, Symptom::OffBus),
    ("TLP", 12, Symptom::Poisoned),
    ("FCP", 13, Symptom::FlowControl),
    ("CmpltTO", 14, Symptom::CompletionTimeout),
    ("CmpltAbrt", 15, Symptom::Uncorrected),
    ("UnxCmplt", 16, Symptom::Uncorrected),
    ("RxOF", 17, Symptom::FlowControl),
    ("MalfTLP", 18, Symptom::Malformed),
    ("ECRC", 19, Symptom::Poisoned),
    ("UnsupReq", 20, Symptom::Uncorrected),
    ("Poisoned TLP", 12, Symptom::Poisoned),
    ("Completion Timeout", 14, Symptom::CompletionTimeout),
    ("Malformed TLP", 18, Symptom::Malformed),
];

/// The report that is being read.
#[derive(Default)]
pub struct Reports {
    /// Who it is from, and whether the error was corrected.
    current: Option<(Bdf, bool)>,
    /// The bits that its status line gave, so that the lines naming them are not counted again.
    counted: u64,
}

impl Reports {
    /// Says whether the line was AER's. `text` is what follows the function's address.
    pub fn read(&mut self, bdf: Bdf, text: &str, message: &str, log: &mut Log) -> bool {
        let text = text.trim_start().trim_start_matches("AER:").trim_start();
        let mut add = |sign: Sign| log.add(Subject::Pci(bdf), sign, message);
        if let Some(severity) = between(text, "severity=", &[',']) {
            (self.current, self.counted) = (Some((bdf, severity.starts_with("Correct"))), 0);
            add(unnamed(severity));
        } else if let Some(status) = between(text, "status/mask=", &[' ']) {
            for symptom in self.read_status(bdf, status) {
                add(symptom.into());
            }
        } else if let Some((bit, name)) = named_bit(text) {
            let is_counted =
                self.current.is_some_and(|(from, _)| from == bdf) && self.counted >> bit & 1 == 1;
            let known =
                CORRECTED.iter().chain(&UNCORRECTED).find(|row| (row.0, row.1) == (name, bit));
            if let Some(row) = known.filter(|_| !is_counted) {
                add(row.2.into());
            }
        } else if text.contains("recovery successful") {
            add(Sign::Recovered);
        } else if text.contains("recovery failed") || text.starts_with("can't recover") {
            add(Sign::Aftermath);
        } else if let Some((severity, rest)) =
            text.split_once(" error").filter(|(_, rest)| rest.contains("received"))
        {
            let source = rest.rsplit(' ').next().and_then(parse_address).unwrap_or(bdf);
            if source != bdf {
                log.boot.devices.function(bdf).reported_for = Some(source);
            }
            log.add(Subject::Pci(source), unnamed(severity), message);
        } else {
            return false;
        }
        true
    }

    fn read_status(&mut self, bdf: Bdf, words: &str) -> impl Iterator<Item = Symptom> + use<> {
        let bits =
            words.split_once('/').and_then(|(status, mask)| Some(hex(status)? & !hex(mask)?));
        let names: &[Name] = match self.current {
            Some((from, true)) if from == bdf => &CORRECTED,
            Some((from, false)) if from == bdf => &UNCORRECTED,
            _ => &[],
        };
        let counted = bits.unwrap_or(0);
        self.counted = counted;
        let set = (0..32).filter(move |bit| counted >> bit & 1 == 1);
        set.filter_map(|bit| names.iter().find(|row| row.1 == bit)).map(|row| row.2)
    }
}

fn unnamed(severity: &str) -> Sign {
    let is_corrected = severity.contains("Correct");
    if is_corrected { Symptom::Corrected(Flaw::Unnamed) } else { Symptom::Uncorrected }.into()
}

/// Reads `[ 7] BadDLLP`, perhaps with `(First)` after it.
fn named_bit(text: &str) -> Option<(u32, &str)> {
    let (bit, name) = text.strip_prefix('[')?.split_once(']')?;
    Some((bit.trim().parse().ok().filter(|&bit| bit < 32)?, name.split('(').next()?.trim()))
}
