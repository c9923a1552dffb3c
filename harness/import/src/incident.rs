//! One GPU's events grouped into incidents: a cause, its consequences and how it ended.

use std::time::Duration;

use egpusim_machine::{ClearedBy, Place};

use crate::event::{Event, Flaw, Quote, Sign, Subject, Symptom};

/// Lines of one failure come in any order within this time, which also allows for whole-second stamps.
const SAME_MOMENT: Duration = Duration::from_secs(2);
/// A symptom this soon after another is its consequence. Drivers' time-outs take about half as long.
const AFTERMATH: Duration = Duration::from_secs(10);
/// Corrected errors this close together are one spell of noise.
const NOISE_GAP: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Incident {
    pub gpu: u8,
    pub cause: Symptom,
    /// The line that shows the cause.
    pub evidence: Quote,
    pub first: Quote,
    pub lines: u64,
    pub start: Duration,
    /// When the cause last showed.
    pub last_seen: Duration,
    /// When the log shows the cause to be over.
    pub end: Option<Duration>,
    pub place: Place,
    ending: Ending,
    /// Whether the GPU failed while it was being started.
    pub at_start: bool,
    /// How many corrected errors, and whether any of them can only be noise.
    pub errors: u64,
    pub has_noise: bool,
    last_line_at: Duration,
    last_reset: Option<ClearedBy>,
    /// The GPU is gone, so whatever else is said of it follows from that.
    is_lost: bool,
    has_consequences: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ending {
    Unknown,
    Recovered(ClearedBy),
    GaveUp,
}

/// Causes that can run side by side, each without being a consequence of the others.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Track {
    Failure,
    Noise,
    Lanes,
    Control,
    Resources,
}

impl Symptom {
    fn track(self) -> Track {
        match self {
            Self::Corrected(_) | Self::Replays { .. } => Track::Noise,
            Self::LaneLost => Track::Lanes,
            Self::ControlTimeout => Track::Control,
            Self::NoBarSpace { window: Some(_) } => Track::Resources,
            _ => Track::Failure,
        }
    }

    /// Of two symptoms of one moment, the deeper explains the other.
    fn depth(self) -> u8 {
        match self {
            Self::Uncorrected | Self::StartFailed | Self::Corrected(Flaw::Unnamed) => 0,
            Self::GspSilent | Self::Hang | Self::MmuFault | Self::Ecc | Self::Corruption => 1,
            Self::Corrected(Flaw::ReplayTimeout) | Self::LaneLost | Self::ControlTimeout => 1,
            Self::CompletionTimeout | Self::Malformed | Self::Poisoned | Self::Corrected(_) => 2,
            Self::IommuFault | Self::FlowControl | Self::Replays { .. } => 3,
            Self::OffBus | Self::NoBarSpace { .. } | Self::Unauthorised => 4,
            Self::LinkDown => 5,
            Self::WeakSupply { .. } | Self::Hot { .. } => 6,
            Self::Suspend => 7,
        }
    }

    fn loses_gpu(self) -> bool {
        use Symptom::*;
        matches!(self, OffBus | LinkDown | StartFailed | Unauthorised | NoBarSpace { window: None })
    }
}

impl Incident {
    fn new(event: &Event, cause: Symptom, place: Place) -> Self {
        let mut incident = Self {
            gpu: 0,
            cause,
            evidence: event.quote.clone(),
            first: event.quote.clone(),
            lines: 0,
            start: event.at,
            last_seen: event.until,
            end: None,
            place,
            ending: Ending::Unknown,
            at_start: false,
            errors: 0,
            has_noise: false,
            last_line_at: event.until,
            last_reset: None,
            is_lost: false,
            has_consequences: false,
        };
        incident.absorb(event, cause);
        incident
    }

    pub fn is_noise(&self) -> bool {
        matches!(self.cause, Symptom::Corrected(_))
    }

    pub fn has_given_up(&self) -> bool {
        self.ending == Ending::GaveUp
    }

    /// Whether a symptom belongs to this incident.
    fn covers(&self, at: Duration, symptom: Symptom) -> bool {
        let since = at.saturating_sub(self.last_line_at);
        let is_late = at > self.start + SAME_MOMENT;
        match (self.cause, self.end) {
            _ if matches!(self.ending, Ending::Recovered(_)) && self.end.is_some() => false,
            (Symptom::Corrected(_) | Symptom::Replays { .. }, _) => since <= NOISE_GAP,
            (Symptom::Suspend, Some(_)) if symptom == Symptom::Suspend => false,
            (Symptom::Suspend, None) => true,
            (Symptom::Suspend, Some(_)) => self.is_lost || since <= AFTERMATH,
            (_, Some(end)) => symptom.depth() < self.cause.depth() && at <= end + SAME_MOMENT,
            (Symptom::LaneLost | Symptom::Hot { .. } | Symptom::WeakSupply { .. }, None) => true,
            _ if self.is_lost => true,
            _ if symptom == Symptom::Suspend || symptom == Symptom::LinkDown && is_late => false,
            _ if symptom == Symptom::OffBus && is_late && self.last_reset.is_none() => false,
            _ => since <= AFTERMATH,
        }
    }

    fn absorb(&mut self, event: &Event, symptom: Symptom) {
        self.count(event);
        // What a reset runs into says nothing new of the cause, unless the cable or the power went.
        let is_news = self.last_reset.is_none() || symptom.depth() >= Symptom::LinkDown.depth();
        let is_deeper = is_news && symptom.depth() > self.cause.depth();
        let may_replace = event.at <= self.start + SAME_MOMENT
            || self.cause.depth() == 0 && !symptom.loses_gpu()
            || symptom.track() == Track::Noise;
        match (self.cause, symptom) {
            (Symptom::Replays { per_million: was }, Symptom::Replays { per_million }) => {
                self.cause = Symptom::Replays { per_million: per_million.max(was) };
            }
            (Symptom::Hot { celsius: was, fan_stopped }, Symptom::Hot { celsius, .. }) => {
                self.cause = Symptom::Hot { celsius: celsius.max(was), fan_stopped };
            }
            // One lost completion does not outlast a reset.
            (Symptom::CompletionTimeout, Symptom::CompletionTimeout)
                if self.last_reset.is_some() =>
            {
                self.cause = Symptom::FlowControl;
            }
            _ if is_deeper && may_replace => {
                (self.cause, self.evidence) = (symptom, event.quote.clone());
            }
            _ => {}
        }
        if let Symptom::Corrected(flaw) = symptom {
            self.errors += event.count * u64::from(flaw != Flaw::Unnamed);
            self.has_noise |= flaw == Flaw::Signal;
        }
        if symptom.depth() >= self.cause.depth() || symptom.track() == Track::Noise {
            self.last_seen = self.last_seen.max(event.until);
        }
        self.has_consequences |= symptom != self.cause;
        self.at_start |= symptom == Symptom::StartFailed && self.last_reset.is_none();
        self.is_lost |=
            symptom.loses_gpu() && (self.end.is_none() || self.cause == Symptom::Suspend);
    }

    fn count(&mut self, event: &Event) {
        self.lines += event.count;
        self.last_line_at = self.last_line_at.max(event.until);
    }

    fn is_open(&self, at: Duration) -> bool {
        let lasts = self.end.is_none() && self.cause.track() == Track::Failure;
        !matches!(self.ending, Ending::Recovered(_))
            && !self.is_noise()
            && (self.is_lost || lasts || at <= self.last_line_at + AFTERMATH)
    }

    /// Takes in a line that is no symptom.
    fn progress(&mut self, event: &Event) {
        let ends_by_relief = matches!(
            self.cause,
            Symptom::Suspend | Symptom::Hot { .. } | Symptom::WeakSupply { .. }
        );
        match event.sign {
            Sign::Relief if ends_by_relief => _ = self.end.get_or_insert(event.at),
            Sign::LinkBack if self.is_lost && ends_by_relief => self.is_lost = false,
            Sign::LinkBack if self.is_lost => {
                (self.is_lost, self.end) = (false, self.end.or(Some(event.at)));
                self.last_reset = Some(ClearedBy::Reconnect);
            }
            Sign::Trying(reset) => self.last_reset = self.last_reset.max(Some(reset)),
            // No reset cures heat or a weak supply.
            Sign::Recovered if ends_by_relief && self.end.is_none() => self.is_lost = false,
            Sign::Recovered => {
                self.ending = Ending::Recovered(self.last_reset.unwrap_or_default());
                (self.is_lost, self.end) = (false, self.end.or(Some(event.at)));
            }
            Sign::GaveUp | Sign::Refused => {
                (self.ending, self.is_lost) = (Ending::GaveUp, self.end.is_none());
                self.at_start |= event.sign == Sign::Refused;
            }
            Sign::Aftermath if self.is_lost || event.at <= self.last_line_at + AFTERMATH => {}
            _ => return,
        }
        self.count(event);
    }

    /// The mildest reset that the log shows to have cured it.
    pub fn cleared_by(&self) -> ClearedBy {
        match (self.ending, self.end) {
            (Ending::Recovered(reset), _) => reset,
            (_, Some(_)) => ClearedBy::Reconnect,
            _ if self.is_lost => ClearedBy::Never,
            _ => ClearedBy::SoftReset,
        }
    }
}

/// `place` says which link an error that a subject reports was on.
pub fn gather(events: Vec<Event>, place: impl Fn(Subject) -> Place) -> Vec<Incident> {
    let mut story = Story::default();
    for event in &events {
        match event.sign {
            Sign::Symptom(symptom) => story.add(event, symptom, place(event.subject)),
            Sign::LanesBack => {
                if let Some(incident) = story.latest(Track::Lanes) {
                    incident.end.get_or_insert(event.at);
                }
            }
            _ => {
                for track in [Track::Failure, Track::Noise, Track::Control] {
                    if let Some(incident) = story.latest(track).filter(|it| it.is_open(event.at)) {
                        incident.progress(event);
                    }
                }
            }
        }
    }
    // A machine sleeps every day. That is a fault only if the GPU suffered.
    story
        .incidents
        .retain(|it| it.lines > 0 && (it.cause != Symptom::Suspend || it.has_consequences));
    story.incidents
}

#[derive(Default)]
struct Story {
    incidents: Vec<Incident>,
    /// The index of each track's latest incident.
    latest: [Option<usize>; 5],
}

impl Story {
    fn latest(&mut self, track: Track) -> Option<&mut Incident> {
        self.latest[track as usize].map(|index| &mut self.incidents[index])
    }

    fn add(&mut self, event: &Event, symptom: Symptom, place: Place) {
        let track = symptom.track();
        // A GPU that is gone also makes noise and leaves requests unanswered.
        let lost = self.latest(Track::Failure).filter(|it| it.is_lost && it.cause.loses_gpu());
        if let Some(incident) = lost.filter(|_| matches!(track, Track::Noise | Track::Control)) {
            return incident.count(event);
        }
        // A change of width silences the link for long enough to cause a replay.
        let has_just_changed =
            |lanes: &&mut Incident| event.at <= lanes.end.unwrap_or(lanes.start) + SAME_MOMENT;
        if let Some(lanes) = self.latest(Track::Lanes).filter(has_just_changed)
            && track == Track::Noise
        {
            return lanes.count(event);
        }
        if let Some(incident) = self.latest(track).filter(|it| it.covers(event.at, symptom)) {
            if incident.cause == Symptom::Corrected(Flaw::Unnamed) {
                incident.place = place;
            }
            return incident.absorb(event, symptom);
        }
        let mut incident = Incident::new(event, symptom, place);
        // The contacts of a cable that is being pulled scrape first.
        let scraping =
            |noise: &&mut Incident| noise.has_noise && event.at < noise.start + SAME_MOMENT;
        if let Some(noise) =
            self.latest(Track::Noise).filter(scraping).filter(|_| symptom == Symptom::LinkDown)
        {
            incident.first = noise.first.clone();
            incident.lines += std::mem::take(&mut noise.lines);
            self.latest[Track::Noise as usize] = None;
        }
        self.latest[track as usize] = Some(self.incidents.len());
        self.incidents.push(incident);
    }
}
