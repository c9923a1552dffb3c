//! USB4 routers, the cable between them and the PCIe tunnel.
#![allow(unused_variables)]

mod config;

pub use config::Config;
use egpusim_sim::{Seed, Span, Time, Trace};
pub use egpusim_spec::usb4::{Drom, FrameKind, Generation};

/// An end of the cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Host,
    Device,
}

/// A PCIe frame leaving the tunnel. Its bytes may be damaged.
#[derive(Debug)]
pub struct Arrival<'a> {
    pub time: Time,
    pub kind: FrameKind,
    pub bytes: &'a [u8],
}

/// What the rest of the machine must act on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Frames now pass: the root port sees a card, and the enclosure releases PERST.
    TunnelUp,
    /// Frames in flight are lost: the root port sees no card, and the enclosure asserts PERST.
    TunnelDown,
    /// A packet for the host's control ring.
    Control { pdf: u8, bytes: Vec<u8> },
}

/// Totals since power-on, over both directions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub transport_packets: u64,
    pub control_packets: u64,
    pub credit_waits: u64,
    pub bit_errors: u64,
    pub fec_corrected: u64,
    pub headers_corrected: u64,
    pub headers_dropped: u64,
    pub retrains: u64,
}

/// A host router, a cable and a device router. It starts plugged in, trained on one lane, with no tunnel.
#[derive(Debug)]
pub struct Fabric;

impl Fabric {
    pub fn new(config: Config, seed: Seed, trace: Trace) -> Self {
        Self
    }

    /// Takes a frame at `from`'s PCIe adapter. It queues if early, and is lost if there is no tunnel.
    pub fn send(&mut self, now: Time, from: Side, kind: FrameKind, bytes: &[u8]) {}
    /// When `from`'s adapter next has room: the back-pressure on TLPs.
    pub fn ready_at(&self, from: Side) -> Time {
        Time::ZERO
    }
    /// When the next frame reaches `at`'s adapter, or `Time::NEVER`.
    pub fn next_arrival(&self, at: Side) -> Time {
        Time::NEVER
    }
    /// Takes the next frame that has reached `at` by `now`.
    pub fn receive(&mut self, now: Time, at: Side) -> Option<Arrival<'_>> {
        None
    }

    /// The time that each of a long run of `len`-byte frames takes, at the present width and credits.
    pub fn frame_time(&self, len: usize) -> Span {
        Span::ZERO
    }
    /// The tunnel's delay, apart from `frame_time`.
    pub fn latency(&self) -> Span {
        Span::ZERO
    }
    /// Whether bursts may stand in for frames: the tunnel is up and no bit errors are being drawn.
    pub fn is_quiet(&self) -> bool {
        false
    }
    /// Books the wire for a burst of `frames` frames of `len` bytes, and says when the last arrives.
    pub fn occupy(&mut self, now: Time, from: Side, frames: u64, len: usize) -> Time {
        now
    }

    /// Takes a packet from the host's control ring.
    pub fn control_send(&mut self, now: Time, pdf: u8, bytes: &[u8]) {}
    /// When `advance` next has work, or `Time::NEVER`. Frames are not counted: see `next_arrival`.
    pub fn deadline(&self) -> Time {
        Time::NEVER
    }
    /// Does what is due by `now` and gives the next notice. Call it until it gives none.
    pub fn advance(&mut self, now: Time) -> Option<Notice> {
        None
    }
    pub fn tunnel_is_up(&self) -> bool {
        false
    }

    pub fn set_plugged(&mut self, now: Time, plugged: bool) {}
    pub fn set_asleep(&mut self, now: Time, asleep: bool) {}
    pub fn set_lane_lost(&mut self, now: Time, lost: bool) {}
    pub fn set_bit_error_rate(&mut self, rate: f64) {}
    pub fn set_control_mute(&mut self, mute: bool) {}
    pub fn set_key_withdrawn(&mut self, withdrawn: bool) {}

    pub fn counters(&self) -> Counters {
        Counters::default()
    }
}
