//! Time stamps of every style, as one time that never runs backwards.
//!
//! Long gaps are shortened in the end, so a date need only be told from the one before. That
//! spares reading the names of months, which come in every language.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::pattern;

const DAY: Duration = Duration::from_secs(86_400);
/// Lines from different CPUs and daemons may be out of order by this much.
const DISORDER: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stamp {
    /// Since the boot.
    Uptime(Duration),
    /// Since 1970.
    Epoch(Duration),
    /// `date` is whatever text came just before the time of day.
    Wall { date: String, time: Duration },
}

impl Stamp {
    /// The stamp in what comes before a message. Of syslog's two, the kernel's is the finer.
    pub fn find(prefix: &str) -> Option<Self> {
        static SECONDS: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?:^|[\[ ])[0-9]{1,10}[.,][0-9]{3,9}[\]: ]"));
        static TIME_OF_DAY: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"[0-9]{1,2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]{1,9})?"));
        if let Some(found) = SECONDS.find(prefix) {
            let since = seconds(found.as_str().trim_matches(['[', ']', ':', ' ']))?;
            let is_epoch = since > 10_000 * DAY;
            return Some(if is_epoch { Self::Epoch(since) } else { Self::Uptime(since) });
        }
        let found = TIME_OF_DAY.find(prefix)?;
        let mut parts = found.as_str().split(':');
        let time = parts.try_fold(Duration::ZERO, |sum, part| Some(sum * 60 + seconds(part)?))?;
        let before = prefix[..found.start()].trim_end();
        let date = before[before.ceil_char_boundary(before.len().saturating_sub(6))..].to_owned();
        Some(Self::Wall { date, time })
    }
}

fn seconds(text: &str) -> Option<Duration> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, "0"));
    let nanos = fraction.parse::<u32>().ok()? * 10u32.pow(9 - fraction.len() as u32);
    Some(Duration::new(whole.parse().ok()?, nanos))
}

#[derive(Debug, Default)]
pub struct Clock {
    now: Duration,
    last: Option<Stamp>,
}

impl Clock {
    pub fn now(&self) -> Duration {
        self.now
    }

    /// Whether the machine must have started again.
    pub fn restarts_at(&self, stamp: &Stamp) -> bool {
        matches!((&self.last, stamp), (Some(Stamp::Uptime(was)), Stamp::Uptime(is)) if *is + DISORDER < *was)
    }

    /// Moves to a line's stamp. A line with none has the time of the line before.
    pub fn set(&mut self, stamp: Option<Stamp>) {
        let Some(stamp) = stamp else { return };
        self.advance(match (&self.last, &stamp) {
            (Some(Stamp::Uptime(was)), Stamp::Uptime(is))
            | (Some(Stamp::Epoch(was)), Stamp::Epoch(is)) => is.saturating_sub(*was),
            (Some(Stamp::Wall { date: day, time: was }), Stamp::Wall { date, time }) => {
                let is_next_day = date != day || *time + DAY / 2 < *was;
                (*time + DAY * u32::from(is_next_day)).saturating_sub(*was)
            }
            _ => Duration::ZERO,
        });
        self.last = Some(stamp);
    }

    /// One step counts for a year at most, so that no log's stamps can overflow the sum.
    pub fn advance(&mut self, step: Duration) {
        self.now += step.min(365 * DAY);
    }
}
