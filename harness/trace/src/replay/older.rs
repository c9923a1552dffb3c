//! Traces of earlier hardware. The first had no USB4 host interface and emptier registers, and the
//! first two had other times for kernels.

use std::sync::Arc;

use egpusim_machine::RecordedKernel;
use egpusim_machine::records::{gpu, usb4};
use egpusim_scenario::Scenario;
use egpusim_sim::{Span, Time};
use egpusim_spec::pcie::capability::extended;
use egpusim_spec::port::HostEvent;
use egpusim_spec::usb4::registers::{adapter, operation, pcie_adapter, router};
use egpusim_spec::usb4::{self as wire, Body, ControlPacket, Drom, Space};

use crate::access::Access;
use crate::{Entry, Error, Inputs, Reader};

const HOST_INTERFACE: &str = "host_interface";
/// It took in a part of what is now a kernel's own time.
const LAUNCH_LATENCY: (&str, f64) = ("launch_latency", 4.2e-6);

pub fn is_older(inputs: &Inputs) -> bool {
    inputs.hardware == 0
}

/// The scenario on a machine like the trace's: there, the operating system passed control packets,
/// and each kernel took what the trace says.
pub fn as_recorded(trace: &mut Reader, scenario: &Scenario) -> Result<Scenario, Error> {
    let mut scenario = scenario.clone();
    let machine = &mut scenario.machine;
    if is_older(trace.inputs()) && machine.link.is_tunnelled() {
        machine.overrides.entry(HOST_INTERFACE).or_insert(0.0);
    }
    if trace.inputs().hardware < 2 {
        machine.overrides.entry(LAUNCH_LATENCY.0).or_insert(LAUNCH_LATENCY.1);
        // The replay itself reports any damage.
        for entry in trace.fork()?.map_while(Result::ok) {
            if let (Some(gpu::KERNEL), &[_, start, busy, _]) = (entry.known(), &entry.values[..]) {
                let bound = entry.text().rsplit(' ').next().unwrap_or_default().into();
                let kernel = RecordedKernel { end: entry.time, busy: Span::picos(busy), bound };
                let kernels = Arc::make_mut(machine.recorded_kernels.entry(entry.gpu).or_default());
                kernels.insert(Time::ZERO + Span::picos(start), kernel);
            }
        }
    }
    Ok(scenario)
}

/// Whether two entries have bytes that differ only by what the hardware has gained since.
pub fn differs_by_gains(recorded: &Entry, today: &Entry) -> bool {
    if (&recorded.kind.name, &recorded.values) != (&today.kind.name, &today.values) {
        return false;
    }
    let (old, new) = (&recorded.detail[..], &today.detail[..]);
    match (Access::decode(recorded), recorded.known(), &recorded.values[..]) {
        (Some(Access::Answer { .. }), ..) => gained_next_capability(old, new),
        (Some(Access::Event(HostEvent::Control { pdf, .. })), ..) => same_response(pdf, old, new),
        (_, Some(usb4::CONTROL), &[_, pdf]) => same_response(pdf as u8, old, new),
        _ => false,
    }
}

/// The root port's chain of capabilities ended with the link counters, and now goes on to DPC.
fn gained_next_capability(old: &[u8], new: &[u8]) -> bool {
    let last = 1 << 16 | u32::from(extended::VENDOR);
    old == last.to_le_bytes()
        && new.try_into().is_ok_and(|it| u32::from_le_bytes(it) << 12 == last << 12)
}

fn same_response(pdf: u8, old: &[u8], new: &[u8]) -> bool {
    let (old, new) = match [old, new].map(|bytes| ControlPacket::decode(pdf, bytes)) {
        [Ok(old), Ok(new)] if old.route == new.route => (old.body, new.body),
        // The cable has damaged both, so no driver has read either.
        [Err(_), Err(_)] => return old.len() == new.len(),
        _ => return false,
    };
    match (old, new) {
        (Body::WriteResponse(old), Body::WriteResponse(new)) => new.answers(old),
        (Body::ReadResponse(access, old), Body::ReadResponse(echo, new)) => {
            echo.answers(access) && same_words(access, &old, &new)
        }
        _ => false,
    }
}

fn same_words(access: wire::Access, old: &[u32], new: &[u32]) -> bool {
    if let (Some(old), Some(new)) = (drom(old), drom(new)) {
        return Drom { ids: old.ids, ..new } == old;
    }
    // The bits that now say more, or name another chip.
    let changed = |address| match (access.space, address) {
        (Space::Router, router::IDS) => router::PRODUCT.mask,
        (Space::Router, router::TOPOLOGY) => {
            router::FIRST_CAPABILITY.mask | router::UPSTREAM_ADAPTER.mask
        }
        (Space::Router, router::VERSIONS) => router::VERSION.mask,
        (Space::Router, router::STATUS) => router::ROUTER_READY,
        (Space::Router, router::METADATA) => operation::BUFFER_ENTRIES.mask,
        (Space::Adapter, adapter::CAPABILITIES) => {
            adapter::HAS_COUNTERS | adapter::COUNTER_SETS.mask
        }
        (Space::Adapter, adapter::BASIC_WORDS) => {
            adapter::NEXT_CAPABILITY.mask | pcie_adapter::LTSSM.mask
        }
        _ => 0,
    };
    // Words that held nothing, and now may hold something.
    let was_empty = |address| match access.space {
        Space::Router => {
            [router::UNIQUE_ID_HIGH, router::UNIQUE_ID_LOW, router::DATA + 1].contains(&address)
        }
        Space::Adapter => [adapter::PLACE, adapter::HOPS].contains(&address),
        Space::Path => true,
        Space::Counters => false,
    };
    let mut words = (access.address..).zip(old.iter().zip(new));
    words.all(|(at, (old, new))| (old ^ new) & !changed(at) == 0 || *old == 0 && was_empty(at))
}

fn drom(words: &[u32]) -> Option<Drom> {
    Drom::decode(&Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()))).ok()
}
