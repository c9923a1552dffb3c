//! The `protocol` and `dma-safety` invariants, tripped by a wrong tunnel and a wrong driver.

use egpusim_pcie::{DmaError, FrameKind};
use egpusim_sim::Span;
use egpusim_spec::pcie::dllp::{self, Dllp, FlowControl};
use egpusim_spec::port::HostEvent;

use crate::rig::*;

#[test]
fn a_tunnel_that_makes_credits_up_breaks_the_protocol() {
    let mut rig = Rig::new();
    rig.pcie.tunnel_mut().unwrap().meddler = Some(Box::new(|_, bytes| {
        if let Ok(Dllp::FlowControl(packet)) = Dllp::decode(bytes) {
            let (headers, data) = (packet.headers.wrapping_add(60), packet.data + 480);
            *bytes = Dllp::FlowControl(FlowControl { headers, data, ..packet }).encode().into();
        }
    }));
    rig.write(BAR0, &[0; 4]);
    rig.read(BAR0, 4);
    rig.pcie.set_stalled(rig.now, true);
    rig.write(BAR0, &pattern(32 * KIB));
    rig.run_for(Span::millis(1));
    let expected = "protocol: on the tunnel link, a TLP on its way to the GPU is sent without the credits for it";
    assert_eq!(rig.take_violations(), expected);
}

#[test]
fn a_tunnel_that_rewrites_a_packet_breaks_the_protocol() {
    let mut rig = Rig::new();
    rig.pcie.tunnel_mut().unwrap().meddler = Some(Box::new(|kind, bytes| {
        if let (FrameKind::Tlp, Some((sequence, tlp))) = (kind, dllp::unframe(&bytes.clone())) {
            bytes.clear();
            dllp::frame(sequence, &[&tlp[..tlp.len() - 1], &[0xee]].concat(), bytes);
        }
    }));
    rig.write(BAR0, &[0; 4]);
    rig.run_for(Span::micros(10));
    assert!(rig.take_violations().ends_with("is delivered changed, twice or out of turn"));
}

#[test]
fn a_driver_that_unmaps_under_dma_is_caught_in_either_fidelity() {
    for bursts in [false, true] {
        let mut rig = Rig::with(egpusim_pcie::Settings { bursts, ..settings() });
        let (copy, start) = (rig.start(false, 0, 1024 * KIB), rig.now);
        rig.run_for(Span::micros(200));
        rig.pcie.change_memory(rig.now, |memory| memory.unmap(start, copy.address));
        assert_ne!(rig.finish(&copy), Ok(pattern(1024 * KIB)));
        assert!(rig.take_violations().starts_with("dma-safety: the IOMMU stops the GPU's write"));
        assert!(matches!(rig.events[..], [HostEvent::IommuFault { write: true, .. }]));
    }
}

#[test]
fn a_faulty_iommu_is_not_the_drivers_fault() {
    let mut rig = Rig::new();
    rig.pcie.change_memory(rig.now, |memory| memory.is_faulty = true);
    assert_eq!(rig.copy(true, 64 * KIB), Err(DmaError::Refused));
    assert!(matches!(rig.events[..], [HostEvent::IommuFault { write: false, .. }]));
    assert_eq!(rig.take_violations(), "");
}
