//! The timeline and every event as Perfetto track events, streamed a packet at a time.

use std::collections::BTreeMap;
use std::io::Write;

use egpusim_sim::Time;
use prost::Message;

use self::schema::{Annotation, Counter, Packet, TraceFile, Track, TrackEvent};
use crate::timeline::{Bar, Canvas, Lane, Timeline};
use crate::{Class, Entry, Error, Reader};

const SLICE_BEGIN: u32 = 1;
const SLICE_END: u32 = 2;
const INSTANT: u32 = 3;
const COUNTER: u32 = 4;
/// Orders a track's children by their ranks.
const EXPLICIT_ORDER: u32 = 3;
/// Events go below the lanes.
const EVENTS_RANK: u32 = 100;
const MOST_TRACKS: usize = 100_000;

pub fn write(trace: &mut Reader, mut out: impl Write) -> Result<(), Error> {
    let mut timeline = Timeline::new(Tracks::default());
    for entry in trace {
        let entry = entry?;
        timeline.draw(&entry);
        if entry.kind.class >= Class::Activity {
            timeline.canvas.instant(&entry);
        }
        timeline.canvas.drain(&mut out)?;
    }
    timeline.finish();
    timeline.canvas.drain(&mut out)?;
    Ok(out.flush()?)
}

#[derive(Default)]
struct Tracks {
    waiting: TraceFile,
    /// By parent, name and row.
    ids: BTreeMap<(Option<u64>, String, usize), u64>,
    /// When each row of a lane is next free. Slices on one track may not overlap.
    rows: BTreeMap<Lane, Vec<Time>>,
}

impl Tracks {
    /// Encoded files join into one, so each part can be written as soon as it is known.
    fn drain(&mut self, out: &mut impl Write) -> Result<(), Error> {
        if self.ids.len() > MOST_TRACKS {
            return Err(Error::TooManyTracks);
        }
        Ok(out.write_all(&std::mem::take(&mut self.waiting).encode_to_vec())?)
    }

    /// The track's id. It is described the first time.
    fn track(&mut self, track: Track, row: usize) -> u64 {
        let next = self.ids.len() as u64 + 1;
        let uuid = *self.ids.entry((track.parent, track.name.clone(), row)).or_insert(next);
        if uuid == next {
            self.push(Packet { track: Some(Track { uuid, ..track }), ..Packet::default() });
        }
        uuid
    }

    fn under_gpu(&mut self, gpu: u8, name: String, rank: u32) -> Track {
        let root =
            Track { name: format!("GPU {gpu}"), child_order: EXPLICIT_ORDER, ..Track::default() };
        Track { parent: Some(self.track(root, 0)), name, rank, ..Track::default() }
    }

    fn of_lane(&mut self, lane: &Lane) -> Track {
        self.under_gpu(lane.gpu, format!("{}: {}", lane.group, lane.name), lane.group as u32)
    }

    fn instant(&mut self, entry: &Entry) {
        let track =
            self.under_gpu(entry.gpu, format!("Events: {}", entry.kind.source), EVENTS_RANK);
        let name = match entry.text() {
            text if text.is_empty() => entry.kind.name.clone(),
            text => format!("{}: {text}", entry.kind.name),
        };
        let annotation = |(name, value): (&str, u64)| Annotation { name: name.into(), value };
        let annotations = entry.fields().map(annotation).collect();
        let event =
            TrackEvent { name, annotations, ..TrackEvent::new(INSTANT, self.track(track, 0)) };
        self.event(entry.time, event);
    }

    fn event(&mut self, time: Time, event: TrackEvent) {
        let nanos = Some(time.elapsed().as_nanos());
        self.push(Packet { nanos, event: Some(event), ..Packet::default() });
    }

    fn push(&mut self, packet: Packet) {
        self.waiting.packets.push(Packet { sequence: 1, ..packet });
    }
}

impl Canvas for Tracks {
    fn bar(&mut self, lane: Lane, bar: Bar) {
        let track = self.of_lane(&lane);
        let rows = self.rows.entry(lane).or_default();
        let row = rows.iter().position(|&free| free <= bar.start).unwrap_or_else(|| {
            rows.push(bar.end);
            rows.len() - 1
        });
        rows[row] = bar.end;
        let track = self.track(track, row);
        self.event(
            bar.start,
            TrackEvent { name: bar.label, ..TrackEvent::new(SLICE_BEGIN, track) },
        );
        self.event(bar.end, TrackEvent::new(SLICE_END, track));
    }

    fn point(&mut self, lane: Lane, time: Time, value: f64) {
        let counter = Some(Counter { unit: lane.group.unit().into() });
        let track = Track { counter, ..self.of_lane(&lane) };
        let event = TrackEvent::new(COUNTER, self.track(track, 0));
        self.event(time, TrackEvent { value: Some(value), ..event });
    }
}

/// The few messages and fields that are used, under their numbers in Perfetto's `trace.proto`.
mod schema {
    use prost::Message;

    #[derive(Message)]
    pub struct TraceFile {
        #[prost(message, repeated, tag = 1)]
        pub packets: Vec<Packet>,
    }

    #[derive(Message)]
    pub struct Packet {
        #[prost(uint64, optional, tag = 8)]
        pub nanos: Option<u64>,
        #[prost(uint32, tag = 10)]
        pub sequence: u32,
        #[prost(message, optional, tag = 11)]
        pub event: Option<TrackEvent>,
        #[prost(message, optional, tag = 60)]
        pub track: Option<Track>,
    }

    #[derive(Message)]
    pub struct Track {
        #[prost(uint64, tag = 1)]
        pub uuid: u64,
        #[prost(string, tag = 2)]
        pub name: String,
        #[prost(uint64, optional, tag = 5)]
        pub parent: Option<u64>,
        #[prost(message, optional, tag = 8)]
        pub counter: Option<Counter>,
        #[prost(uint32, tag = 11)]
        pub child_order: u32,
        #[prost(uint32, tag = 12)]
        pub rank: u32,
    }

    #[derive(Message)]
    pub struct Counter {
        #[prost(string, tag = 6)]
        pub unit: String,
    }

    #[derive(Message)]
    pub struct TrackEvent {
        #[prost(message, repeated, tag = 4)]
        pub annotations: Vec<Annotation>,
        #[prost(uint32, tag = 9)]
        pub kind: u32,
        #[prost(uint64, tag = 11)]
        pub track: u64,
        #[prost(string, tag = 23)]
        pub name: String,
        #[prost(double, optional, tag = 44)]
        pub value: Option<f64>,
    }

    impl TrackEvent {
        pub fn new(kind: u32, track: u64) -> Self {
            Self { kind, track, ..Self::default() }
        }
    }

    #[derive(Message)]
    pub struct Annotation {
        #[prost(uint64, required, tag = 3)]
        pub value: u64,
        #[prost(string, tag = 10)]
        pub name: String,
    }
}
