//! What one line of a log says, whatever form the log has.

use std::time::Duration;

use egpusim_machine::ClearedBy;
use egpusim_spec::port::Bdf;

/// Who a line is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Pci(Bdf),
    /// A Thunderbolt router, by its domain and route.
    Router(u8, u64),
    /// A GPU of a telemetry file, in order of appearance.
    Sampled(u8),
    /// The whole machine.
    System,
}

/// Something that went wrong, in the terms of its likeliest cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// AER: a corrected error.
    Corrected(Flaw),
    /// So many TLPs in a million were replayed.
    Replays {
        per_million: u32,
    },
    /// AER: an uncorrected error that the log does not name, or that no fault stands for.
    Uncorrected,
    CompletionTimeout,
    Malformed,
    Poisoned,
    FlowControl,
    Corruption,
    StartFailed,
    GspSilent,
    Hang,
    MmuFault,
    Ecc,
    IommuFault,
    OffBus,
    LinkDown,
    LaneLost,
    ControlTimeout,
    Unauthorised,
    /// A BAR did not fit. `window` is the room that there was, if the GPU could live with it.
    NoBarSpace {
        window: Option<u64>,
    },
    WeakSupply {
        watts: Option<u32>,
    },
    Hot {
        celsius: u32,
        fan_stopped: bool,
    },
    Suspend,
}

/// What a corrected error was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// The line that announces a report, before its details.
    Unnamed,
    /// A bad symbol or a bad DLLP, which only noise explains.
    Signal,
    BadTlp,
    /// No acknowledgement came.
    ReplayTimeout,
}

/// What a line means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Symptom(Symptom),
    /// Something that follows a fault, and is none itself.
    Aftermath,
    /// A BAR, or with no index a bridge's window, found no room.
    BarRefused {
        index: Option<u8>,
        bytes: u64,
    },
    BarAssigned {
        index: u8,
        bytes: u64,
    },
    /// The cable or the card is back.
    LinkBack,
    LanesBack,
    /// The system has woken, the die has cooled or the supply is strong again.
    Relief,
    /// The driver is trying this reset.
    Trying(ClearedBy),
    Recovered,
    GaveUp,
    /// The driver gave up without ever having connected.
    Refused,
}

impl Sign {
    /// Whether it marks a change of state, so that its place among the others matters.
    pub fn is_edge(self) -> bool {
        match self {
            Self::Symptom(symptom) => matches!(symptom, Symptom::LinkDown | Symptom::Suspend),
            Self::Aftermath | Self::BarRefused { .. } => false,
            _ => true,
        }
    }
}

impl From<Symptom> for Sign {
    fn from(symptom: Symptom) -> Self {
        Self::Symptom(symptom)
    }
}

/// A line of the log, with nothing left in it that names a host or a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quote {
    pub line: u64,
    pub text: String,
}

/// One line, or a run of like lines.
#[derive(Clone, Debug)]
pub struct Event {
    pub sign: Sign,
    pub subject: Subject,
    /// From the boot's first line that mattered.
    pub at: Duration,
    pub until: Duration,
    pub count: u64,
    pub quote: Quote,
}
