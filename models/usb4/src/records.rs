//! The kinds of trace record that the fabric makes.

use egpusim_sim::{Kind, Level};

const fn kind(name: &'static str, level: Level, fields: &'static [&'static str]) -> Kind {
    Kind::new("usb4", name, level, fields)
}

/// The link has come up, or changed its width.
pub const LANES_UP: Kind = kind("lanes-up", Level::Notable, &["lanes", "megabits-per-second"]);
/// The link has gone down. `announced` is 0 if no hot-plug event says so.
pub const LANES_DOWN: Kind = kind("lanes-down", Level::Notable, &["announced"]);
/// One of two bonded lanes has lost its signal.
pub const LANE_LOST: Kind = kind("lane-lost", Level::Notable, &[]);
pub const TUNNEL_UP: Kind = kind("tunnel-up", Level::Notable, &["credits"]);
pub const TUNNEL_DOWN: Kind = kind("tunnel-down", Level::Notable, &[]);
/// A header was beyond correction, so the link trains again.
pub const RETRAIN: Kind = kind("lanes-retrain", Level::Activity, &[]);
/// A router has served a read or a write.
pub const REQUEST: Kind = kind("control-request", Level::Activity, &["route", "space", "address"]);
/// A request has reached routers that do not answer.
pub const UNANSWERED: Kind = kind("control-unanswered", Level::Activity, &[]);
/// Software asked for something that a router does not have.
pub const UNSUPPORTED: Kind = kind("unsupported-control", Level::Finding, &[]);
/// Header and payload, as they arrive.
pub const TRANSPORT: Kind = kind("transport-packet", Level::Wire, &["to-host"]);
/// A packet on the host's control ring.
pub const CONTROL: Kind = kind("control-packet", Level::Wire, &["to-host", "pdf"]);
