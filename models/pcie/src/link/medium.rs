//! What carries a link's frames: a slot's own lanes here, or a tunnel.

use egpusim_sim::{Span, Stream, Time};
use rand::Rng;

use super::Side;
use crate::Speed;
use crate::frames::Frames;

/// The start and end symbols of a frame, or the part of its token that is not the sequence number.
const FRAMING_BYTES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// A sequence number, a TLP and an LCRC.
    Tlp,
    Dllp,
}

/// Carries frames in order between the two ends of a link. It may damage or lose them.
pub trait Medium {
    /// Takes a frame, which waits if earlier ones are still being sent.
    fn send(&mut self, now: Time, from: Side, kind: FrameKind, bytes: &[u8]);

    /// When a frame from this side would not have to wait.
    fn ready_at(&self, from: Side) -> Time;

    /// When the next frame reaches this side, or [`Time::NEVER`].
    fn next_arrival(&self, at: Side) -> Time;

    /// Appends to `frame` the next one that has reached this side by `now`.
    fn receive(&mut self, now: Time, at: Side, frame: &mut Vec<u8>) -> Option<FrameKind>;

    /// The time that each of a long run of `len`-byte frames takes.
    fn frame_time(&self, len: usize) -> Span;

    /// A frame's delay, apart from [`Self::frame_time`].
    fn latency(&self) -> Span;

    /// How many `len`-byte frames are sure to pass unharmed.
    fn clear_frames(&self, from: Side, len: usize) -> u64;

    /// Accounts for clear frames that a burst has stood for.
    fn skip(&mut self, from: Side, frames: u64, len: usize);
}

/// The lanes of a slot.
#[derive(Clone, Debug)]
pub(crate) struct Wire {
    speed: Speed,
    /// In units of 2⁻¹⁶ ps.
    byte_time: u64,
    latency: Span,
    /// By the side that sends.
    ways: [Way; 2],
    /// By the side that receives. It is asked for at every event, so it is kept at hand.
    next_arrivals: [Time; 2],
    /// The logarithm of the chance that a bit is right.
    log_intact: f64,
    random: Stream,
    pub flipped_bits: u64,
}

#[derive(Clone, Debug, Default)]
struct Way {
    in_flight: Frames<(Time, FrameKind)>,
    free_at: Time,
    /// The good bits before the next wrong one.
    gap: u64,
}

impl Wire {
    pub fn new(speed: Speed, latency: Span, random: Stream) -> Self {
        let ways = Default::default();
        let mut wire = Self {
            speed,
            byte_time: 0,
            latency,
            ways,
            next_arrivals: [Time::NEVER; 2],
            log_intact: 0.0,
            random,
            flipped_bits: 0,
        };
        wire.set_speed(speed);
        wire.set_error_rate(0.0);
        wire
    }

    pub fn speed(&self) -> Speed {
        self.speed
    }

    pub fn set_speed(&mut self, speed: Speed) {
        self.speed = speed;
        self.byte_time = (65536e12 / speed.bytes_per_second()) as u64;
    }

    pub fn set_error_rate(&mut self, rate: f64) {
        self.log_intact = (-rate.clamp(0.0, 1.0)).ln_1p();
        self.ways[0].gap = self.draw_gap();
        self.ways[1].gap = self.draw_gap();
    }

    /// The gaps between independent errors are geometrically distributed.
    fn draw_gap(&mut self) -> u64 {
        if self.log_intact == 0.0 {
            return u64::MAX;
        }
        ((1.0 - self.random.random::<f64>()).ln() / self.log_intact) as u64
    }

    #[inline]
    fn add_errors(&mut self, from: Side, frame: &mut [u8]) {
        let bits = 8 * frame.len() as u64;
        let mut next = self.ways[from].gap;
        while next < bits {
            frame[next as usize / 8] ^= 1 << (next % 8);
            self.flipped_bits += 1;
            next = (next + 1).saturating_add(self.draw_gap());
        }
        self.ways[from].gap = next - bits;
    }
}

impl Medium for Wire {
    #[inline]
    fn send(&mut self, now: Time, from: Side, kind: FrameKind, bytes: &[u8]) {
        let sent = self.ways[from].free_at.max(now) + self.frame_time(bytes.len());
        let way = &mut self.ways[from];
        way.free_at = sent;
        way.in_flight.push((sent + self.latency, kind), |out| out.extend_from_slice(bytes));
        let next = &mut self.next_arrivals[from.other()];
        *next = (*next).min(sent + self.latency);
    }

    #[inline]
    fn ready_at(&self, from: Side) -> Time {
        self.ways[from].free_at
    }

    #[inline]
    fn next_arrival(&self, at: Side) -> Time {
        self.next_arrivals[at]
    }

    #[inline]
    fn receive(&mut self, now: Time, at: Side, frame: &mut Vec<u8>) -> Option<FrameKind> {
        let in_flight = &mut self.ways[at.other()].in_flight;
        let (&(_, kind), bytes) = in_flight.get(0).filter(|&(&(time, _), _)| time <= now)?;
        frame.extend_from_slice(bytes);
        in_flight.discard(1);
        self.next_arrivals[at] = in_flight.first_label().map_or(Time::NEVER, |&(time, _)| time);
        self.add_errors(at.other(), frame);
        Some(kind)
    }

    #[inline]
    fn frame_time(&self, len: usize) -> Span {
        Span::picos(((len + FRAMING_BYTES) as u64 * self.byte_time) >> 16)
    }

    fn latency(&self) -> Span {
        self.latency
    }

    fn clear_frames(&self, from: Side, len: usize) -> u64 {
        self.ways[from].gap / (8 * len as u64)
    }

    fn skip(&mut self, from: Side, frames: u64, len: usize) {
        let gap = &mut self.ways[from].gap;
        *gap = gap.saturating_sub(frames * 8 * len as u64);
    }
}
