//! Keeps simulated time level with the wall clock. Time that the host was too slow for is made up.

use std::time::{Duration, Instant};

use egpusim_sim::{Span, Time};
use egpusim_testbed::{Pace, Rig, WallClock};

use super::Machine;

/// While a client waits, time may run this far ahead. Otherwise each call would cost a whole
/// sleep, and sleeps are counted in milliseconds.
const LEAD: Span = Span::millis(2);
/// The longest that clients go unheard while time catches up.
const TURN_LENGTH: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_millis(250);

/// What a client wants of the clock. The last that any client wants decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    #[default]
    Nothing,
    /// It waits for an answer.
    Progress,
    /// It waits, and wants kernels to take only their modelled time.
    Measurement,
    /// It is measuring, and its own computing must take no time.
    Standstill,
}

pub struct Pacer {
    clock: WallClock,
    /// Whether the GPU is kept busy while the host computes for it.
    counts_host: bool,
}

impl Pacer {
    pub fn new(rig: &Rig) -> Self {
        Self { clock: WallClock::starting_at(rig.now()), counts_host: false }
    }

    /// How long the machine has nothing to do.
    pub fn rest(&self, rig: &Rig, demand: Demand) -> Duration {
        let limit = self.limit(demand);
        match demand {
            Demand::Standstill => LONGEST_REST,
            _ => LONGEST_REST.min((rig.next_time().max(limit) - limit).into()),
        }
    }

    /// Runs the machine up to the wall clock, or until some client has an answer.
    pub fn advance(&mut self, machine: &Machine, demand: Demand) {
        let (rig, answered) = (&machine.rig, machine.answered.get());
        let counts_host = demand < Demand::Measurement;
        if std::mem::replace(&mut self.counts_host, counts_host) != counts_host {
            rig.machine_mut().set_paced(counts_host);
        }
        // A step must soon be over, however much computing it holds.
        let stride = match demand {
            Demand::Nothing => Span::secs(1),
            Demand::Progress => Span::millis(1),
            Demand::Measurement => Span::micros(20),
            Demand::Standstill => return,
        };
        let (level, began) = (self.limit(demand), Instant::now());
        let is_turn_over = || machine.answered.get() != answered || began.elapsed() > TURN_LENGTH;
        rig.run_paced(Pace::Wall { level, stride }, is_turn_over);
        egpusim_admin::log::set_time(rig.now().elapsed().into());
    }

    fn limit(&self, demand: Demand) -> Time {
        let wall = self.clock.now();
        if demand == Demand::Nothing { wall } else { wall + LEAD }
    }
}
