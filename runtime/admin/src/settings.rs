//! What `cudabridge-cli config` keeps, in `settings.toml`. Only what the user has set is stored.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use egpusim_driver::Policy;
use egpusim_driver::gpu::Limits;
use serde::Serialize;

use crate::log::{Level, UnknownLevel};

const FILE: &str = "settings.toml";
const VERSION: i64 = 1;
const MOST_BYTES: u64 = 1 << 20;

/// The user's settings. `None` leaves one to the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Settings {
    pub thermal_limit: Option<u32>,
    pub auto_recovery: Option<bool>,
    pub data_integrity: Option<bool>,
    pub heartbeat_interval: Option<u32>,
    pub max_retries: Option<u32>,
    pub log_level: Level,
    pub gpu_clock_mhz: Option<u32>,
    /// As nvidia-smi counts it.
    pub memory_clock_mhz: Option<u32>,
    pub power_watts: Option<u32>,
    pub fan_percent: Option<u32>,
    pub pstate: Option<u32>,
}

/// A key or a value that is refused.
#[derive(Debug, thiserror::Error)]
pub enum BadSetting {
    #[error("`{0}` is not a setting")]
    Key(String),
    #[error("{key} must be {wanted}, not `{value}`")]
    Value { key: String, wanted: String, value: String },
    #[error(transparent)]
    Level(#[from] UnknownLevel),
}

/// A settings file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{}: {flaw} (`cudabridge-cli config reset` restores the defaults)", .path.display())]
pub struct BadFile {
    path: PathBuf,
    flaw: Box<Flaw>,
}

#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is longer than 1 MiB")]
    TooLong,
    #[error("{}", .0.to_string().trim_end())]
    Syntax(#[from] toml::de::Error),
    #[error("its version is {0}, and this program reads {VERSION}")]
    Version(toml::Value),
    #[error(transparent)]
    Setting(#[from] BadSetting),
}

impl Settings {
    /// The settings kept in `home`, or the defaults if there are none.
    pub fn load(home: &Path) -> Result<Self, BadFile> {
        let path = home.join(FILE);
        match Self::read(&path) {
            Err(Flaw::Unreadable(error)) if error.kind() == ErrorKind::NotFound => {
                Ok(Self::default())
            }
            read => read.map_err(|flaw| BadFile { path, flaw: flaw.into() }),
        }
    }

    fn read(path: &Path) -> Result<Self, Flaw> {
        let text = io::read_to_string(File::open(path)?.take(MOST_BYTES + 1))?;
        if text.len() as u64 > MOST_BYTES {
            return Err(Flaw::TooLong);
        }
        let mut table: toml::Table = toml::from_str(&text)?;
        if let Some(version) = table.remove("version").filter(|it| *it != VERSION.into()) {
            return Err(Flaw::Version(version));
        }
        let mut settings = Self::default();
        for (key, value) in &table {
            settings.set(key, &value.as_str().map_or_else(|| value.to_string(), str::to_owned))?;
        }
        Ok(settings)
    }

    /// Keeps other writers out until the result is dropped. Take it before [`Self::load`].
    pub fn lock(home: &Path) -> io::Result<File> {
        crate::log::create_private(home)?;
        let lock = File::create(home.join("settings.lock"))?;
        lock.lock()?;
        Ok(lock)
    }

    /// Replaces the file in one step, so that no reader sees half of it.
    pub fn save(&self, home: &Path) -> io::Result<()> {
        let (draft, keys) = (home.join("settings.new"), toml::to_string(self));
        fs::write(&draft, format!("version = {VERSION}\n{}", keys.map_err(io::Error::other)?))?;
        fs::rename(draft, home.join(FILE))
    }

    /// Sets a key from text. The ranges of clocks and power are wide: the card has the last word.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), BadSetting> {
        let refusal = |wanted| BadSetting::Value { key: key.into(), wanted, value: value.into() };
        let text = value.trim().to_ascii_lowercase();
        let whole = |range: RangeInclusive<u32>| match text.parse() {
            Ok(number) if range.contains(&number) => Ok(Some(number)),
            _ => Err(refusal(format!("a whole number from {} to {}", range.start(), range.end()))),
        };
        let switch = || match text.as_str() {
            "1" | "true" | "on" => Ok(Some(true)),
            "0" | "false" | "off" => Ok(Some(false)),
            _ => Err(refusal("0 or 1".into())),
        };
        match key {
            "thermal_limit" => self.thermal_limit = whole(1..=150)?,
            "auto_recovery" => self.auto_recovery = switch()?,
            "data_integrity" => self.data_integrity = switch()?,
            "heartbeat_interval" => self.heartbeat_interval = whole(1..=3_600_000)?,
            "max_retries" => self.max_retries = whole(0..=1000)?,
            "log_level" => self.log_level = Level::parse(value)?,
            "gpu_clock_mhz" => self.gpu_clock_mhz = whole(1..=100_000)?,
            "memory_clock_mhz" => self.memory_clock_mhz = whole(1..=100_000)?,
            "power_watts" => self.power_watts = whole(1..=100_000)?,
            "fan_percent" => self.fan_percent = whole(0..=100)?.filter(|&percent| percent > 0),
            "pstate" => self.pstate = whole(0..=12)?,
            _ => return Err(BadSetting::Key(key.into())),
        }
        Ok(())
    }

    /// `base`, with the keys that the user has set.
    pub fn policy(&self, mut base: Policy) -> Policy {
        base.thermal_limit = self.thermal_limit.unwrap_or(base.thermal_limit);
        base.enable_auto_recovery = self.auto_recovery.unwrap_or(base.enable_auto_recovery);
        base.enable_data_integrity = self.data_integrity.unwrap_or(base.enable_data_integrity);
        base.heartbeat_interval_ms = self.heartbeat_interval.unwrap_or(base.heartbeat_interval_ms);
        base.max_retry_count = self.max_retries.unwrap_or(base.max_retry_count);
        base
    }

    /// `policy`, with the default of each key that a user can set.
    pub fn undo(policy: Policy) -> Policy {
        let default = Policy::default();
        let defaults = Self {
            thermal_limit: Some(default.thermal_limit),
            auto_recovery: Some(default.enable_auto_recovery),
            data_integrity: Some(default.enable_data_integrity),
            heartbeat_interval: Some(default.heartbeat_interval_ms),
            max_retries: Some(default.max_retry_count),
            ..Self::default()
        };
        defaults.policy(policy)
    }

    /// What the card is told.
    pub fn limits(&self) -> Limits {
        Limits {
            clock_mhz: self.gpu_clock_mhz,
            memory_clock_mhz: self.memory_clock_mhz,
            power_milliwatts: self.power_watts.map(|watts| watts * 1000),
            fan_percent: self.fan_percent,
            performance_state: self.pstate,
        }
    }
}
