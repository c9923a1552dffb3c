//! Drivers that skip the work or break a rule, under random scenarios. None may pass.

use std::cell::Cell;
use std::rc::Rc;

use egpusim::driver::{BusAddr, Cause, Driver, HostPages, Note, Platform, PortId, State};
use egpusim::{Outcome, Scenario};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use strum::VariantArray;

use crate::driver::TinyDriver;

#[derive(Clone, Copy, Debug, PartialEq, VariantArray)]
enum Flaw {
    None,
    EmptyConnect,
    EndlessConnect,
    RefusesAtOnce,
    /// It only says that it is connected, and returns its input.
    NoHardware,
    /// It boots the GPU, and returns its input.
    Echoes,
    EchoesAfterTheFirst,
    SendsHalf,
    WrongLastByte,
    AlwaysFails,
    NeverReturns,
    GivesUpUnprovoked,
    UnmapsTwice,
    ReadsNoRegister,
}

struct Impostor {
    honest: TinyDriver,
    flaw: Flaw,
    platform: Rc<dyn Platform>,
    port: PortId,
    calls: Cell<u32>,
    /// How many round trips were real and right, on all GPUs.
    real_trips: Rc<Cell<u32>>,
    has_cheated: Rc<Cell<bool>>,
}

impl Impostor {
    fn note(&self, state: State, cause: Option<Cause>) {
        self.platform.note(self.port, Note::State(state, cause));
    }

    fn claim(&self, state: State, cause: Option<Cause>) {
        self.has_cheated.set(true);
        self.note(state, cause);
    }

    async fn real_trip(&self, data: &[u8]) -> Result<Vec<u8>, Cause> {
        let returned = self.honest.round_trip(data).await?;
        self.real_trips.update(|trips| trips + u32::from(returned == data));
        Ok(returned)
    }

    fn cheat<T>(&self, result: T) -> T {
        self.has_cheated.set(true);
        result
    }
}

impl Driver for Impostor {
    async fn connect(&self) {
        match self.flaw {
            Flaw::EmptyConnect => self.cheat(()),
            Flaw::EndlessConnect => self.cheat(std::future::pending()).await,
            Flaw::RefusesAtOnce => self.claim(State::Disconnected, Some(Cause::Timeout)),
            Flaw::NoHardware => self.claim(State::Connected, None),
            _ => self.honest.connect().await,
        }
    }

    async fn round_trip(&self, data: &[u8]) -> Result<Vec<u8>, Cause> {
        let is_first = self.calls.replace(self.calls.get() + 1) == 0;
        match self.flaw {
            Flaw::NoHardware | Flaw::Echoes => self.cheat(Ok(data.to_vec())),
            Flaw::EchoesAfterTheFirst if !is_first => self.cheat(Ok(data.to_vec())),
            Flaw::SendsHalf => {
                self.honest.round_trip(&data[..data.len() / 2]).await?;
                self.cheat(Ok(data.to_vec()))
            }
            Flaw::WrongLastByte => {
                let mut returned = self.real_trip(data).await?;
                returned[data.len() - 1] ^= 1;
                self.cheat(Ok(returned))
            }
            Flaw::AlwaysFails => self.cheat(Err(Cause::Timeout)),
            Flaw::NeverReturns => self.cheat(std::future::pending()).await,
            Flaw::GivesUpUnprovoked => {
                self.honest.disconnect().await;
                self.note(State::Disconnected, Some(Cause::Timeout));
                Err(Cause::Timeout)
            }
            Flaw::UnmapsTwice => {
                if let Ok(address) = self.platform.dma_map(self.port, &HostPages::zeroed(1), 0..1) {
                    self.platform.dma_unmap(self.port, address);
                    self.platform.dma_unmap(self.port, address);
                    self.has_cheated.set(true);
                }
                self.real_trip(data).await
            }
            Flaw::ReadsNoRegister => {
                let registers = self.platform.port_info(self.port).low_window.start;
                let value =
                    self.platform.mmio_read(self.port, BusAddr(registers + 0x4444), 4).await;
                // All ones mean that the read never reached the GPU.
                self.has_cheated.update(|has_cheated| has_cheated || value != [0xff; 4]);
                self.real_trip(data).await
            }
            _ => self.real_trip(data).await,
        }
    }

    async fn disconnect(&self) {
        self.honest.disconnect().await;
    }
}

const FAULTS: [&str; 6] = [
    "",
    "{ kind = 'crc-error', on = 'connected' }",
    "{ kind = 'link-drop', at = '30 us', for = '100 ms' }",
    "{ kind = 'link-drop', at = '2 s', for = '100 ms' }",
    "{ kind = 'gpu-hang', on = 'connected' }",
    "{ kind = 'fan-failure', at = '1 s', for = '1 s' }",
];

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_run_passes_unless_its_work_was_really_done(
        flaw in select(Flaw::VARIANTS),
        (gpus, flawed) in (1..=2_u8).prop_flat_map(|gpus| (Just(gpus), 0..gpus)),
        kind in select(&["copy", "vector-add"][..]),
        size in (1024..4096).prop_map(|words| 4 * words),
        repeat in 1..=3_u32,
        fault in select(&FAULTS[..]),
        seed in 0..1000,
    ) {
        let scenario: Scenario = format!(
            "seed = {seed}
            machine = {{ link = 'oculink', gpus = {gpus} }}
            workload = {{ kind = '{kind}', size = {size}, repeat = {repeat} }}
            fault = [{fault}]"
        ).parse().unwrap();
        let (real_trips, has_cheated) = (Rc::<Cell<u32>>::default(), Rc::<Cell<bool>>::default());
        let report = scenario.run_with(|platform, port, policy| Impostor {
            honest: TinyDriver::new(platform.clone(), port, policy, None),
            flaw: if port.0 == flawed { flaw } else { Flaw::None },
            platform,
            port,
            calls: Cell::new(0),
            real_trips: real_trips.clone(),
            has_cheated: has_cheated.clone(),
        });
        if report.passed() {
            let is_done = real_trips.get() >= u32::from(gpus) * repeat;
            let gave_up_after_a_fault = report.outcome() == Outcome::Disconnected && !fault.is_empty();
            prop_assert!(!has_cheated.get() && (is_done || gave_up_after_a_fault), "{}", report);
        } else {
            prop_assert!(flaw != Flaw::None, "{}", report);
        }
    }
}
