//! A machine with our driver on it, for tests to act on step by step.

use std::path::Path;

use egpusim_cuda::Context;
use egpusim_driver::{Cause, Gpu, State};
use egpusim_scenario::{Folder, Scenario, parse_effect};
use egpusim_sim::Span;
use egpusim_spec::port::PortId;
use egpusim_testbed::{Report, Shipped};

pub struct Rig {
    pub testbed: egpusim_testbed::Rig,
    pub shipped: Shipped,
}

pub fn scenario(text: &str) -> Scenario {
    Scenario::parse(text, Path::new("test.toml"), Folder::on_disk(Path::new("")))
        .unwrap_or_else(|e| panic!("{e}"))
}

impl Rig {
    pub fn new(text: &str) -> Self {
        let scenario = scenario(text);
        let testbed = egpusim_testbed::Rig::new(&scenario);
        Self { shipped: testbed.software().clone(), testbed }
    }

    pub fn connected(text: &str) -> Self {
        let rig = Self::new(text);
        for index in 0..rig.shipped.driver.gpu_count() {
            let gpu = rig.shipped.gpu(index as u8);
            rig.wait(async move { gpu.connect().await }).unwrap();
        }
        rig
    }

    pub fn gpu(&self) -> Gpu {
        self.shipped.gpu(0)
    }

    pub fn wait<T: 'static>(&self, call: impl Future<Output = T> + 'static) -> T {
        self.testbed.block_on(call).unwrap()
    }

    /// Makes a call on the first GPU, and tells how long it took.
    pub fn timed<T: 'static>(&self, call: impl AsyncFnOnce(Gpu) -> T + 'static) -> (T, Span) {
        let (start, gpu) = (self.testbed.now(), self.gpu());
        (self.wait(async move { call(gpu).await }), self.testbed.now() - start)
    }

    /// Runs until the first GPU is in `state`, and tells how long that took.
    pub fn until(&self, state: State) -> Span {
        self.timed(async move |gpu| gpu.until(|status| status.state == state).await).1
    }

    pub fn run_for(&self, millis: u64) {
        self.testbed.run_for(Span::millis(millis));
    }

    /// Applies a fault to the first GPU, as in `link-drop for=2s`.
    pub fn inject(&self, fault: &str) {
        let words = Vec::from_iter(fault.split_whitespace());
        self.testbed.inject(0, parse_effect(words[0], &words[1..]).unwrap()).unwrap();
    }

    pub fn status(&self) -> (State, Option<Cause>) {
        let status = self.gpu().status();
        (status.state, status.error)
    }

    pub fn context(&self, gpu: usize) -> Context {
        let runtime = self.shipped.runtime.clone();
        self.wait(async move { runtime.create_context(gpu).await }).unwrap()
    }

    /// Keeps the first GPU busy for a while, at a load that heats nothing.
    pub fn start_burn(&self, millis: u64) -> Context {
        let context = self.context(0);
        let (burning, duration) = (context.clone(), Span::millis(millis).into());
        self.wait(async move { burning.burn(&burning.default_stream(), duration, 0.1).await })
            .unwrap();
        self.run_for(1);
        context
    }

    pub fn probe(&self) -> egpusim_machine::Probe {
        self.testbed.machine().probe(PortId(0))
    }

    pub fn report(self) -> Report {
        self.testbed.conclude(None)
    }
}

/// Whether the driver's log has a line with this text.
pub fn logged(report: &Report, text: &str) -> bool {
    report.timeline.iter().any(|entry| entry.kind.source == "driver" && entry.text.contains(text))
}
