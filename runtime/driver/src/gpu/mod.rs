//! The GPU half of the driver: start-up, the GSP, memory, channels and transfers.
#![allow(dead_code, unused_variables)]

mod error;

use std::rc::Rc;
use std::time::Duration;

use egpusim_spec::host::BusAddr;

pub(crate) use error::StartError;
pub use error::{Error, Failure, Fault, FaultKind};

use crate::{Cause, Policy, Port};

/// What a GPU says of itself at start-up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info {
    pub name: String,
    pub capability: (u32, u32),
    pub vram_bytes: u64,
    pub multiprocessors: u32,
}

/// One reading of the sensors.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sensors {
    pub celsius: f64,
    pub watts: f64,
    /// Whether an engine has work in hand.
    pub busy: bool,
    /// Moves whenever an engine gets anything done.
    pub progress: u32,
    /// Whether the supply is holding the clocks down.
    pub power_brake: bool,
}

/// What the card has counted since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub repeated_copies: u64,
    pub uncorrected_copies: u64,
    pub interrupts: u64,
}

/// One boot of one GPU.
pub struct Card {}

impl Card {
    /// The longest that a GSP RPC is waited for.
    pub const RPC_LIMIT: Duration = Duration::from_secs(2);
    /// The longest that [`Self::start`] takes.
    pub const START_LIMIT: Duration = Duration::from_secs(6);
    /// The longest that [`Self::self_test`] takes.
    pub const SELF_TEST_LIMIT: Duration = Duration::from_secs(3);
    /// The longest that [`Self::stop`] takes.
    pub const STOP_LIMIT: Duration = Self::RPC_LIMIT;

    pub(crate) fn new(
        port: Port,
        policy: Policy,
        bar0: BusAddr,
        bar1: BusAddr,
        bar1_bytes: u64,
    ) -> Rc<Self> {
        todo!()
    }
    pub(crate) async fn start(self: &Rc<Self>) -> Result<(), StartError> {
        todo!()
    }
    pub fn info(&self) -> Info {
        todo!()
    }
    /// `None` if it reads as all ones. Works before `start` and after `abandon`.
    pub async fn sensors(&self) -> Option<Sensors> {
        todo!()
    }
    /// In °C. Works before `start` and after `abandon`.
    pub async fn temperature(&self) -> Option<f64> {
        todo!()
    }
    pub(crate) async fn service(self: &Rc<Self>) {
        todo!()
    }
    pub(crate) async fn ping(&self) -> Result<(), Failure> {
        todo!()
    }
    pub(crate) async fn self_test(self: &Rc<Self>) -> Result<(), Failure> {
        todo!()
    }
    pub(crate) fn has_work(&self) -> bool {
        todo!()
    }
    /// Whether all submitted work finished in time.
    pub(crate) async fn drain(&self, limit: Duration) -> bool {
        todo!()
    }
    pub(crate) async fn stop(&self) -> Result<(), Failure> {
        todo!()
    }
    pub(crate) fn abandon(&self, cause: Cause) {
        todo!()
    }
    pub(crate) fn release(&self) {
        todo!()
    }
    pub(crate) async fn failure(&self) -> Failure {
        todo!()
    }
    pub fn counters(&self) -> Counters {
        todo!()
    }
}
