//! The GPU's trace records. Times in their values are picoseconds.

use egpusim_sim::{Kind, Level};

const fn kind(name: &'static str, level: Level, fields: &'static [&'static str]) -> Kind {
    Kind::new("gpu", name, level, fields)
}

/// Made when the power changes or the sensors are read.
pub static SAMPLE: Kind = kind("sample", Level::Wire, &["millicelsius", "milliwatts", "clock_mhz"]);
/// How many channels have work for an engine.
pub static BUSY_QUEUE: Kind = kind("channel-queue", Level::Wire, &["depth"]);

pub static DOORBELL: Kind = kind("doorbell", Level::Activity, &["channel"]);
/// The GSP has read a command, and not yet acted on it.
pub static RPC: Kind = kind("rpc", Level::Activity, &["function"]);
/// A copy has ended. The sentence is its engine. `crc32` is 0 within VRAM, unless asked for.
pub static COPY: Kind =
    kind("copy", Level::Activity, &["channel", "engine", "start", "bytes", "crc32"]);
/// The sentence is the kernel's name.
pub static KERNEL_START: Kind = kind("kernel-start", Level::Activity, &["channel"]);
/// A kernel or a built-in command has ended. The sentence is its name, a space, and what bounded
/// it. `busy` leaves out waiting for the link and for other channels.
pub static KERNEL: Kind =
    kind("kernel", Level::Activity, &["channel", "start", "busy", "instructions"]);

pub static XID: Kind = kind("xid", Level::Notable, &["xid", "channel"]);
pub static GSP_CRASH: Kind = kind("gsp-crash", Level::Notable, &[]);
pub static SLOWDOWN: Kind = kind("slowdown", Level::Notable, &["on"]);
pub static SUPPLY_ALARM: Kind = kind("supply-alarm", Level::Notable, &["on"]);
pub static SHUTDOWN: Kind = kind("shutdown", Level::Notable, &[]);
/// Made only if the reset lost something.
pub static RESET: Kind = kind("gpu-reset", Level::Notable, &["depth"]);

/// The sentence names the register, method or RPC.
pub static UNSUPPORTED: Kind = kind("unsupported", Level::Finding, &[]);
