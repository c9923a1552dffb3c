//! One boot's events, kept within bounds, and sorted out by the GPU that they are about.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use egpusim_machine::{GpuPreset, LinkPreset, MachineConfig, Place};
use egpusim_spec::port::Bdf;

use crate::devices::{Devices, Owner};
use crate::event::{Event, Quote, Sign, Subject, Symptom};
use crate::incident::{self, Incident};

/// Like lines this close together are one event.
const RUN_GAP: Duration = Duration::from_secs(10);
/// How many of the latest events a line is compared with.
const RUN_DEPTH: usize = 16;
/// For each subject and kind of sign, so that one storm cannot crowd out the failure after it.
const MOST_OF_A_KIND: u32 = 2_000;
const MOST_EVENTS: usize = 100_000;
/// A doubtful line counts if the GPU has a symptom this close to it.
const COINCIDENCE: Duration = Duration::from_secs(5);
/// The default size of the window on VRAM.
const SMALL_BAR1: u64 = 256 << 20;
/// The size of the GPU's other prefetchable BAR.
pub const BAR3: u64 = 32 << 20;

#[derive(Debug, Default)]
pub struct Boot {
    pub devices: Devices,
    events: Vec<Event>,
    /// Events before this one may not grow, because an edge has come since.
    settled: usize,
    kinds: BTreeMap<Subject, Vec<(Kind, u32)>>,
    dropped: u64,
}

type Kind = (Discriminant<Sign>, Option<Discriminant<Symptom>>);

/// What a boot's log comes to.
#[derive(Debug)]
pub struct Findings {
    pub link: LinkPreset,
    pub gpu: GpuPreset,
    /// In order of their start.
    pub incidents: Vec<Incident>,
    pub ignored: u64,
    pub dropped: u64,
}

impl Findings {
    pub fn has_failure(&self) -> bool {
        self.incidents.iter().any(|incident| !incident.is_noise())
    }
}

impl Boot {
    pub fn add(
        &mut self,
        at: Duration,
        subject: Subject,
        sign: Sign,
        quote: impl FnOnce() -> Quote,
    ) {
        let recent = self.events[self.settled..].iter_mut().rev().take(RUN_DEPTH);
        let mut like = recent.filter(|event| (event.sign, event.subject) == (sign, subject));
        if let Some(event) = like.next().filter(|event| at <= event.until + RUN_GAP) {
            (event.until, event.count) = (event.until.max(at), event.count + 1);
            return;
        }
        if self.events.len() == MOST_EVENTS || !self.has_room_for(subject, sign) {
            self.dropped += 1;
            return;
        }
        self.events.push(Event { sign, subject, at, until: at, count: 1, quote: quote() });
        if sign.is_edge() {
            self.settled = self.events.len();
        }
    }

    fn has_room_for(&mut self, subject: Subject, sign: Sign) -> bool {
        let symptom = if let Sign::Symptom(symptom) = sign { Some(symptom) } else { None };
        let kind = (discriminant(&sign), symptom.as_ref().map(discriminant));
        let kinds = self.kinds.entry(subject).or_default();
        let index = kinds.iter().position(|(known, _)| *known == kind).unwrap_or_else(|| {
            kinds.push((kind, 0));
            kinds.len() - 1
        });
        kinds[index].1 = kinds[index].1.saturating_add(1);
        kinds[index].1 <= MOST_OF_A_KIND
    }

    /// `device` is the user's word for which function is the eGPU's.
    pub fn examine(self, device: Option<Bdf>) -> Findings {
        let mut gpu_buses = self.devices.gpu_buses();
        if let Some(bdf) = device.filter(|&bdf| !self.devices.is_port(bdf)) {
            gpu_buses = BTreeSet::from([bdf.bus()]);
        }
        let owners = self.owners(&gpu_buses, device);
        let mut by_gpu: BTreeMap<u8, Vec<Event>> =
            owners.iter().flatten().map(|&gpu| (gpu, Vec::new())).collect();
        let mut ignored = 0;
        for (event, owner) in self.events.into_iter().zip(owners) {
            match owner.and_then(|gpu| by_gpu.get_mut(&gpu)) {
                Some(events) => events.push(event),
                None if event.subject == Subject::System => {
                    for events in by_gpu.values_mut() {
                        events.push(event.clone());
                    }
                }
                None => ignored += u64::from(matches!(event.sign, Sign::Symptom(_))) * event.count,
            }
        }

        let place = |subject| match subject {
            Subject::Pci(bdf) if self.devices.is_on_slot(bdf, &gpu_buses) => Place::Slot,
            _ => Place::Cable,
        };
        let stories = by_gpu
            .into_values()
            .map(|events| incident::gather(settle_bars(events, self.devices.is_complete), place));
        let stories = stories.filter(|story| !story.is_empty()).zip(0..*MachineConfig::GPUS.end());
        let mut incidents = Vec::new();
        for (mut story, gpu) in stories {
            for incident in &mut story {
                incident.gpu = gpu;
            }
            incidents.append(&mut story);
        }
        incidents.sort_by_key(|incident| incident.first.line);
        let (link, gpu) = self.devices.presets(&gpu_buses);
        Findings { link, gpu, incidents, ignored, dropped: self.dropped }
    }

    /// For each event, the GPU that it is about, if any.
    fn owners(&self, gpu_buses: &BTreeSet<u8>, device: Option<Bdf>) -> Vec<Option<u8>> {
        let owner = |event: &Event| match event.subject {
            Subject::Pci(bdf) if Some(bdf) == device => Owner::Unplaced,
            Subject::Pci(bdf) => self.devices.owner_of_function(bdf, gpu_buses),
            Subject::Router(domain, route) => self.devices.owner_of_router((domain, route)),
            Subject::Sampled(index) => Owner::Gpu(index),
            Subject::System => Owner::Other,
        };
        let failures: BTreeMap<Duration, u8> = (self.events.iter())
            .filter_map(|event| match owner(event) {
                Owner::Gpu(gpu) if is_failure(event.sign) => Some((event.at, gpu)),
                _ => None,
            })
            .collect();
        let default_gpu = gpu_buses.first().copied().unwrap_or(0);
        // A router or port that once failed together with a GPU is that GPU's from then on.
        let mut learned = BTreeMap::new();
        let decide = |event: &Event| {
            let near =
                failures.range(event.at.saturating_sub(COINCIDENCE)..=event.at + COINCIDENCE);
            let nearest = near.min_by_key(|(at, _)| at.abs_diff(event.at)).map(|(_, &gpu)| gpu);
            if let Some(gpu) = nearest.filter(|_| is_failure(event.sign)) {
                learned.entry(event.subject).or_insert(gpu);
            }
            let learned = learned.get(&event.subject).copied();
            let is_lone_port = matches!(event.subject, Subject::Pci(_)) && gpu_buses.is_empty();
            match owner(event) {
                Owner::Gpu(gpu) => Some(gpu),
                Owner::Unplaced => learned.or(Some(default_gpu)),
                Owner::Doubtful => {
                    learned.or((is_lone_port && is_failure(event.sign)).then_some(0))
                }
                Owner::Other => None,
            }
        };
        self.events.iter().map(decide).collect()
    }
}

fn is_failure(sign: Sign) -> bool {
    matches!(sign, Sign::Symptom(symptom) if !matches!(symptom, Symptom::Corrected(_)))
}

/// Replaces one GPU's lines about BARs by a single symptom, or by none. The kernel tries many
/// layouts, so a refusal means nothing until it is known what the BAR got in the end.
fn settle_bars(events: Vec<Event>, is_complete: bool) -> Vec<Event> {
    // For each BAR: the most that it was refused, and what it was last given.
    let mut bars: BTreeMap<(Subject, Option<u8>), (u64, Option<u64>)> = BTreeMap::new();
    let is_audio =
        |subject| matches!(subject, Subject::Pci(bdf) if bdf.bus() > 0 && bdf.function() > 0);
    for event in events.iter().filter(|event| !is_audio(event.subject)) {
        match event.sign {
            Sign::BarRefused { index, bytes } => {
                let (wanted, given) = bars.entry((event.subject, index)).or_default();
                (*wanted, *given) = (bytes.max(*wanted), None);
            }
            Sign::BarAssigned { index, bytes } => {
                bars.entry((event.subject, Some(index)))
                    .and_modify(|(_, given)| *given = Some(bytes));
            }
            _ => {}
        }
    }
    // A bridge's window is refused on many healthy machines, so it counts only as a last resort.
    if is_complete || bars.keys().any(|(_, index)| index.is_some()) {
        bars.retain(|(_, index), _| index.is_some());
    }
    bars.retain(|_, (wanted, given)| given.is_none_or(|given| given < *wanted));
    let room = |&(wanted, given): &(u64, Option<u64>)| {
        given
            .or((wanted >= 2 * SMALL_BAR1).then_some(SMALL_BAR1))
            .map(|bytes| bytes.saturating_add(BAR3))
    };
    let mut symptom = bars.values().map(room).min().map(|window| Symptom::NoBarSpace { window });
    let settle = |event: Event| match event.sign {
        Sign::BarRefused { index, .. } if bars.contains_key(&(event.subject, index)) => {
            Some(Event { sign: symptom.take()?.into(), ..event })
        }
        Sign::BarRefused { .. } | Sign::BarAssigned { .. } => None,
        _ => Some(event),
    };
    events.into_iter().filter_map(settle).collect()
}
