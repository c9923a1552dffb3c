//! Named moments of a run, at which a fault can be aimed.

use std::fmt;
use std::str::FromStr;

use egpusim_driver::{ConnectStep, Rung};
use egpusim_machine::PacketKind;
use strum::VariantArray;

use crate::spelling;

/// The `nth` time, counted from 1, that a milestone is reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Moment {
    pub milestone: Milestone,
    pub nth: u32,
}

/// Something that happens in a run, perhaps many times.
///
/// Doorbells, RPCs and packets count from the workload's start, and the rest from power-on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Milestone {
    /// Before the driver has done anything.
    PowerOn,
    Step(ConnectStep),
    Rung(Rung),
    /// The driver enters Connected.
    Connected,
    Allocation,
    Launch,
    /// An upload, a download or a copy within the GPU.
    Copy,
    Upload,
    Download,
    Doorbell,
    Rpc,
    Packet(PacketKind),
    /// The GPU starts a kernel of this name, as written in the source or as mangled.
    Kernel(String),
    /// A program makes this call of a C API.
    Call(String),
}

/// Other names that people give to milestones.
const ALIASES: &[(&str, Milestone)] = &[
    ("boot", Milestone::PowerOn),
    ("alloc", Milestone::Allocation),
    ("malloc", Milestone::Allocation),
    ("kernel", Milestone::Launch),
    ("memcpy", Milestone::Copy),
    ("reconnection", Milestone::Rung(Rung::Reconnect)),
    ("tunnel-setup", Milestone::Step(ConnectStep::Tunnel)),
    ("gpu-init", Milestone::Step(ConnectStep::GpuStart)),
];

impl Milestone {
    /// Every milestone, in the order that a run meets them.
    pub fn all() -> Vec<Self> {
        let steps = ConnectStep::VARIANTS.iter().copied().map(Self::Step);
        let work = [Self::Allocation, Self::Copy, Self::Upload, Self::Launch, Self::Download];
        let packets = PacketKind::VARIANTS.iter().copied().map(Self::Packet);
        let rungs = Rung::VARIANTS.iter().copied().map(Self::Rung);
        let connecting = [Self::PowerOn].into_iter().chain(steps).chain([Self::Connected]);
        connecting
            .chain(work)
            .chain([Self::Doorbell, Self::Rpc])
            .chain(packets)
            .chain(rungs)
            .collect()
    }

    /// Whether a fault that waits for this is meant for `reached`.
    pub fn is_met_by(&self, reached: &Self) -> bool {
        let (Self::Kernel(name), Self::Kernel(mangled)) = (self, reached) else {
            return self == reached;
        };
        // A mangled name has each part of the path after its length.
        let parts: String = name.split("::").map(|part| format!("{}{part}", part.len())).collect();
        let is_whole = |(at, _)| {
            let before: &str = &mangled[..at];
            before.starts_with("_Z")
                && !matches!(before.trim_end_matches(char::is_numeric), "_Z" if at > 2)
        };
        name == mangled || mangled.match_indices(&parts).any(is_whole)
    }

    /// What it is, for a listing.
    pub fn about(&self) -> String {
        match self {
            Self::PowerOn => "the host starts, before the driver has done anything".into(),
            Self::Step(step) => format!("the driver begins the {step} step of connecting"),
            Self::Rung(rung) => format!("the driver begins the {rung} rung of a recovery"),
            Self::Connected => "the driver reports the GPU connected".into(),
            Self::Allocation => "the workload allocates GPU memory".into(),
            Self::Launch => "the workload launches a kernel or a built-in command".into(),
            Self::Copy => "the workload starts a copy in any direction".into(),
            Self::Upload => "the workload starts a copy to the GPU".into(),
            Self::Download => "the workload starts a copy from the GPU".into(),
            Self::Doorbell => "a doorbell reaches the GPU".into(),
            Self::Rpc => "an RPC reaches the GSP".into(),
            Self::Packet(kind) => format!("a packet is made: {}", packet_about(*kind)),
            Self::Kernel(_) => "the GPU starts the kernel of that name".into(),
            Self::Call(_) => "a program under exec makes that call, such as cudaMemcpy".into(),
        }
    }
}

fn packet_about(kind: PacketKind) -> &'static str {
    match kind {
        PacketKind::Tlp => "any TLP",
        PacketKind::ConfigRead => "the host reads configuration space",
        PacketKind::ConfigWrite => "the host writes configuration space",
        PacketKind::MmioRead => "the host reads a BAR",
        PacketKind::MmioWrite => "the host writes a BAR",
        PacketKind::DmaRead => "the GPU reads host memory",
        PacketKind::DmaWrite => "the GPU writes host memory",
        PacketKind::Completion => "the answer to a request",
        PacketKind::Interrupt => "an MSI",
        PacketKind::Message => "an error message",
        PacketKind::Dllp => "any DLLP",
        PacketKind::ControlPacket => "a request to a Thunderbolt router",
    }
}

impl fmt::Display for Milestone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PowerOn => f.pad("power-on"),
            Self::Step(step) => step.fmt(f),
            Self::Rung(rung) => rung.fmt(f),
            Self::Connected => f.pad("connected"),
            Self::Allocation => f.pad("allocation"),
            Self::Launch => f.pad("launch"),
            Self::Copy => f.pad("copy"),
            Self::Upload => f.pad("upload"),
            Self::Download => f.pad("download"),
            Self::Doorbell => f.pad("doorbell"),
            Self::Rpc => f.pad("rpc"),
            Self::Packet(kind) => kind.fmt(f),
            Self::Kernel(name) => f.pad(&format!("kernel {name}")),
            Self::Call(name) => f.pad(&format!("call {name}")),
        }
    }
}

impl FromStr for Milestone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = Self::all().into_iter().map(|milestone| (milestone.to_string(), milestone));
        let aliases = ALIASES.iter().map(|(name, milestone)| (name.to_string(), milestone.clone()));
        let found = named.chain(aliases).find(|(name, _)| spelling::same(text, name));
        found.map(|(_, milestone)| milestone).ok_or_else(|| {
            let names: Vec<_> = Self::all().iter().map(Self::to_string).collect();
            spelling::unknown("moment", text, &names)
        })
    }
}

const SEPARATORS: [char; 4] = [' ', ':', '#', '-'];

/// What the names of calls start with, before a capital letter.
const CALL_PREFIXES: [&str; 10] =
    ["cuda", "cu", "nvml", "cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse", "nccl"];

/// `kernel NAME`, `call NAME`, or a CUDA call's name alone.
fn named(text: &str) -> Option<Milestone> {
    let is_identifier = |part: &str| {
        part.starts_with(|c: char| !c.is_ascii_digit())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "_$".contains(c))
    };
    let (kind, name) = text.split_once(SEPARATORS).unwrap_or(("", text));
    let name = name.trim();
    let is_cuda = CALL_PREFIXES.iter().any(|prefix| {
        name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(char::is_uppercase))
    });
    match kind.to_ascii_lowercase().as_str() {
        _ if !name.split("::").all(is_identifier) => None,
        "kernel" | "launch" => Some(Milestone::Kernel(name.into())),
        "call" | "api" => Some(Milestone::Call(name.into())),
        "" if is_cuda => Some(Milestone::Call(name.into())),
        _ => None,
    }
}

impl From<Milestone> for Moment {
    fn from(milestone: Milestone) -> Self {
        Self { milestone, nth: 1 }
    }
}

/// `launch`, or `launch 3`.
impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nth {
            1 => self.milestone.fmt(f),
            nth => f.pad(&format!("{} {nth}", self.milestone)),
        }
    }
}

/// Also takes `launch:3`, `launch#3` and `launch-3`.
impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let name = text.trim_end_matches(|c: char| c.is_ascii_digit());
        let (name, digits) = (name.trim_end_matches(SEPARATORS), &text[name.len()..]);
        // A kernel's or a call's own name may end in a digit.
        let (milestone, digits) = match (named(text), named(name)) {
            (Some(milestone), _) => (milestone, ""),
            (None, Some(milestone)) => (milestone, digits),
            (None, None) => (name.parse()?, digits),
        };
        let nth = if digits.is_empty() { 1 } else { digits.parse().unwrap_or(0) };
        match (&milestone, nth) {
            (_, 0) => {
                Err(format!("moments are counted from 1 to {}, as in `{milestone} 1`", u32::MAX))
            }
            (Milestone::PowerOn, 2..) => Err("`power-on` happens only once".into()),
            _ => Ok(Self { milestone, nth }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_ordinal_prints_as_one() {
        for text in ["launch 3", "launch:3", "launch#3", "Launch #3", "kernel-3"] {
            assert_eq!(text.parse::<Moment>().unwrap().to_string(), "launch 3");
        }
    }

    #[test]
    fn kernels_and_calls_are_named_with_or_without_an_ordinal() {
        let read = |text: &str| text.parse::<Moment>().unwrap().to_string();
        assert_eq!(read("kernel:pass2"), "kernel pass2");
        assert_eq!(read("launch ns::pass2 #3"), "kernel ns::pass2 3");
        assert_eq!(read("cuMemsetD32"), "call cuMemsetD32");
        assert_eq!(read("cudaMemcpy:2"), "call cudaMemcpy 2");
        assert_eq!(read("cublasSgemm 3"), "call cublasSgemm 3");
        assert_eq!(read("ncclAllReduce"), "call ncclAllReduce");
    }

    #[test]
    fn a_kernel_is_found_by_its_name_in_the_source() {
        let meets = |name: &str, mangled: &str| {
            Milestone::Kernel(name.into()).is_met_by(&Milestone::Kernel(mangled.into()))
        };
        assert!(meets("add", "add") && meets("add", "_Z3addPii") && meets("add", "_ZN3ns23addEv"));
        assert!(meets("ns2::add", "_ZN3ns23addEv"));
        assert!(!meets("add", "add_twice") && !meets("add", "_Z13add_twice_allv"));
    }

    #[test]
    fn every_milestone_reads_back_as_itself() {
        for milestone in Milestone::all() {
            assert_eq!(milestone.to_string().parse(), Ok(Moment::from(milestone)));
        }
    }

    #[test]
    fn a_slip_gets_the_nearest_name() {
        let error = "soft-rest".parse::<Moment>().unwrap_err();
        assert_eq!(error, "unknown moment `soft-rest`; did you mean `soft-reset`?");
        assert!("launch 0".parse::<Moment>().unwrap_err().contains("counted from 1"));
    }
}
