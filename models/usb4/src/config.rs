//! The physical parameters of a host router, a cable and an enclosure's router.

use egpusim_sim::Span;
use egpusim_spec::port::SecurityLevel;
use egpusim_spec::usb4::registers::router;
use egpusim_spec::usb4::{Drom, Generation};

use crate::Side;

/// Made up: the maker's number in both DROMs.
const MAKER: u16 = 0xe610;

/// Everything that tells one cable and its routers from another.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The signalling of each lane.
    pub generation: Generation,
    /// The enclosure has a Thunderbolt 3 router, whose lanes run faster to pay for their coding.
    pub tb3_mode: bool,
    /// One or two.
    pub lanes: u8,
    /// Whether a Gen2 or Gen3 link uses its optional error correction. Gen4 always does.
    pub fec: bool,
    /// The share of the link's rate that the PCIe tunnel can fill.
    pub tunnel_share: f64,
    /// Buffers, each for one transport packet, behind one lane. Bonding doubles them.
    pub lane_buffers: u8,
    /// The credits that each router asks software to give a PCIe path.
    pub pcie_credits: u8,
    /// From a packet's last bit leaving one router to its leaving the other's adapter.
    pub latency: Span,
    /// How long a router takes to answer a control packet.
    pub control_latency: Span,
    /// How long the host interface takes over a descriptor and its buffer.
    pub ring_latency: Span,
    /// From the cable going in to the first lane being up.
    pub training_time: Span,
    /// How long a live link is silent while it trains again or changes width.
    pub retraining_time: Span,
    /// What the host's firmware lets through.
    pub security: SecurityLevel,
    /// The host router's vendor and device ids.
    pub host_ids: (u16, u16),
    /// The device router's vendor and device ids.
    pub device_ids: (u16, u16),
    /// What the host says of itself.
    pub host_drom: Drom,
    /// What the enclosure says of itself.
    pub drom: Drom,
    /// The key that the enclosure was enrolled with.
    pub key: [u8; 32],
}

/// A 40 Gb/s USB4 link.
impl Default for Config {
    fn default() -> Self {
        Self {
            generation: Generation::Gen3,
            tb3_mode: false,
            lanes: 2,
            fec: false,
            // Specified: Linux's connection manager keeps a tenth of the link as a guard band.
            tunnel_share: 0.9,
            // Measured: both are read from a Thunderbolt 4 host's registers.
            lane_buffers: 60,
            pcie_credits: 64,
            // Guessed: a register read through a tunnel takes about a microsecond more.
            latency: Span::nanos(400),
            // Measured: programming two PCIe paths, some twenty requests, took 1.8 ms.
            control_latency: Span::micros(90),
            // Guessed: two reads of host memory.
            ring_latency: Span::nanos(700),
            // Guessed: no capture of Type-C negotiation and training was found.
            training_time: Span::millis(50),
            // Guessed.
            retraining_time: Span::micros(20),
            security: SecurityLevel::User,
            host_ids: (0x8086, 0x7ec2),
            device_ids: (0x8086, 0x5786),
            host_drom: Drom {
                unique_id: 0x8087_e69b_0001_0001,
                ids: (MAKER, 1),
                vendor: "egpusim".into(),
                name: "host".into(),
                supply_watts: 0,
            },
            drom: Drom {
                unique_id: 0x8087_e69b_0000_0001,
                ids: (MAKER, 2),
                vendor: "egpusim".into(),
                name: "eGPU enclosure".into(),
                supply_watts: 650,
            },
            key: [0x5a; 32],
        }
    }
}

impl Config {
    /// A router's version. The host's is always USB4's, which can speak to Thunderbolt 3.
    pub(crate) fn version(&self, side: Side) -> u32 {
        match (self.generation, side) {
            (Generation::Gen4, _) => router::USB4_V2,
            (_, Side::Device) if self.tb3_mode => router::THUNDERBOLT_3,
            _ => router::USB4_V1,
        }
    }

    /// Bits a second that `lanes` lanes carry, after coding.
    pub fn bits_per_second(&self, lanes: u8) -> f64 {
        let lane = match (self.generation, self.tb3_mode) {
            (Generation::Gen2, true) => 10.3125e9 * 64.0 / 66.0,
            (Generation::Gen3, true) => 20.625e9 * 64.0 / 66.0,
            (Generation::Gen2, false) => 10e9 * 64.0 / 66.0,
            (Generation::Gen3, false) => 20e9 * 128.0 / 132.0,
            (Generation::Gen4, _) => 25.6e9 * (11.0 / 7.0) * (480.0 / 504.0),
        };
        lane * f64::from(lanes)
    }
}
