//! Levels and categories. Their numbers are those of the C interface.

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use strum::{Display, EnumCount, EnumString, FromRepr, VariantArray};

/// How much an entry matters.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Display,
    EnumString,
    FromRepr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE", ascii_case_insensitive)]
#[repr(u8)]
pub enum Level {
    Trace,
    Debug,
    #[default]
    Info,
    #[strum(to_string = "WARN", serialize = "warning")]
    Warn,
    Error,
    Fatal,
    /// As a filter, it lets nothing through.
    Off,
}

/// Which part of the system an entry is about.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, EnumCount, EnumString, FromRepr, VariantArray,
)]
#[strum(serialize_all = "UPPERCASE", ascii_case_insensitive)]
#[repr(u8)]
pub enum Category {
    General,
    Driver,
    Egpu,
    Memory,
    Pcie,
    Usb4,
    Cuda,
    Cli,
    Python,
}

/// Text that names no level.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a level: use trace, debug, info, warn, error, fatal or off")]
pub struct UnknownLevel(String);

impl Level {
    /// Reads a name in any case, or a number.
    pub fn parse(text: &str) -> Result<Self, UnknownLevel> {
        let by_number = || Self::from_repr(text.trim().parse().ok()?);
        text.trim().parse().ok().or_else(by_number).ok_or_else(|| UnknownLevel(text.into()))
    }

    /// How its lines look on a terminal.
    pub fn style(self) -> Style {
        match self {
            Self::Trace | Self::Off => AnsiColor::BrightBlack.on_default(),
            Self::Debug => AnsiColor::Cyan.on_default(),
            Self::Info => AnsiColor::Green.on_default(),
            Self::Warn => AnsiColor::Yellow.on_default(),
            Self::Error => AnsiColor::Red.on_default(),
            Self::Fatal => AnsiColor::Magenta.on_default().bold(),
        }
    }
}

impl From<tracing::Level> for Level {
    fn from(level: tracing::Level) -> Self {
        match level {
            tracing::Level::TRACE => Self::Trace,
            tracing::Level::DEBUG => Self::Debug,
            tracing::Level::INFO => Self::Info,
            tracing::Level::WARN => Self::Warn,
            tracing::Level::ERROR => Self::Error,
        }
    }
}

impl Category {
    /// The category of a `tracing` target, which is its name or a module's path.
    pub(crate) fn of_target(target: &str) -> Self {
        const MODULES: [(&str, Category); 8] = [
            ("egpusim_driver::link::pci", Category::Pcie),
            ("egpusim_driver::link::thunderbolt", Category::Usb4),
            ("egpusim_driver::port", Category::Egpu),
            ("egpusim_driver", Category::Driver),
            ("egpusim_serve::daemon::clients", Category::General),
            ("egpusim_serve::daemon", Category::Egpu),
            ("egpusim_cuda", Category::Cuda),
            ("cudabridge_cli", Category::Cli),
        ];
        let by_module = MODULES.iter().find(|(module, _)| target.starts_with(module));
        by_module.map(|&(_, category)| category).or(target.parse().ok()).unwrap_or(Self::General)
    }
}
