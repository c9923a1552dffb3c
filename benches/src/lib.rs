//! A connected machine with a pinned buffer and a device buffer, for timing copies between them.

use egpusim_cuda::{Context, DevicePtr, Event, Pinned};
use egpusim_machine::{Counters, GpuPreset, LinkPreset, MachineConfig};
use egpusim_scenario::Scenario;
use egpusim_sim::Span;
use egpusim_spec::port::PortId;
use egpusim_testbed::Rig;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Upload,
    Download,
}

pub struct Copier {
    pub testbed: Rig,
    context: Context,
    host: Pinned,
    device: DevicePtr,
}

/// A link with the GPU that its published figures were taken with, or the nearest.
pub fn machine(link: LinkPreset) -> MachineConfig {
    let gpu = if link == LinkPreset::Pcie5x16 { GpuPreset::H100 } else { GpuPreset::Rtx4090 };
    MachineConfig { link, gpu, ..MachineConfig::default() }
}

impl Copier {
    /// Connects, and makes two buffers of `bytes`.
    pub fn new(machine: MachineConfig, checks_integrity: bool, bytes: usize) -> Self {
        let mut scenario = Scenario { machine, ..Scenario::default() };
        scenario.policy.enable_data_integrity = checks_integrity;
        let testbed = Rig::new(&scenario);
        let shipped = testbed.software().clone();
        let prepared = testbed.block_on(async move {
            shipped.gpu(0).connect().await.expect("a healthy machine connects");
            let context = shipped.runtime.create_context(0).await?;
            let host = context.allocate_pinned(bytes).await?;
            let device = context.allocate(bytes as u64).await?;
            egpusim_cuda::Result::Ok((context, host, device))
        });
        let (context, host, device) = prepared.expect("nothing stalls").expect("the buffers fit");
        host.pages.bytes_mut().fill(0x5a);
        Self { testbed, context, host, device }
    }

    /// The simulated time of one copy, between two events, as a CUDA program measures it.
    pub fn copy(&self, direction: Direction, bytes: usize) -> Span {
        let (to, from) = match direction {
            Direction::Upload => (self.device, self.host.address),
            Direction::Download => (self.host.address, self.device),
        };
        let context = self.context.clone();
        let elapsed = self.testbed.block_on(async move {
            let (stream, start, end) = (context.default_stream(), Event::new(), Event::new());
            context.record(&stream, &start).await?;
            context.copy(&stream, to, from, bytes as u64).await?;
            context.record(&stream, &end).await?;
            context.synchronize_event(&end).await?;
            context.elapsed(&start, &end).await
        });
        elapsed.expect("nothing stalls").expect("a healthy machine copies").into()
    }

    pub fn counters(&self) -> Counters {
        self.testbed.machine().counters(PortId(0))
    }
}
