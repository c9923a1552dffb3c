//! Our driver's two ways to the routers: the host interface's rings, or the operating system.

use std::cell::Cell;
use std::rc::Rc;

use egpusim_driver::{Port, State};
use egpusim_machine::PacketKind;
use egpusim_spec::port::PortId;
use egpusim_testbed::bus::{Bus, Reply, Request};

use crate::rig::{Rig, scenario};

/// Counts the control packets that the operating system is asked to send.
struct Counting(Rc<dyn Bus>, Rc<Cell<u64>>);

impl Bus for Counting {
    fn request(&self, port: PortId, request: Request<'_>) -> Reply {
        self.1.update(|sent| sent + u64::from(matches!(request, Request::ControlSend { .. })));
        self.0.request(port, request)
    }
}

#[test]
fn a_replug_is_heard_through_the_rings_or_else_through_the_operating_system() {
    for (link, is_offered) in [("tb3", 1), ("tb4", 1), ("tb5", 1), ("tb4", 0)] {
        let scenario =
            scenario(&format!("machine = {{link = '{link}', host_interface = {is_offered}}}"));
        let sent = Rc::<Cell<u64>>::default();
        let counter = sent.clone();
        let builder = egpusim_testbed::Rig::builder(&scenario);
        let testbed = builder.filter(|bus, _| Rc::new(Counting(bus, counter))).power_on();
        let rig = Rig { shipped: testbed.connect().clone(), testbed };
        rig.inject("link-drop for=60s");
        rig.until(State::Disconnected);
        assert_eq!(rig.probe().mappings, 0);
        rig.until(State::Connected);
        let all = rig.testbed.machine().counters(PortId(0)).packets(PacketKind::ControlPacket);
        assert!(all > 50);
        assert_eq!(sent.get(), if is_offered == 1 { 0 } else { all }, "{link}");
    }
}

#[test]
fn the_rings_are_no_traffic_of_the_gpus() {
    let testbed = egpusim_testbed::Rig::new(&scenario(""));
    let link =
        Rc::new(egpusim_driver::Link::new(Port { platform: testbed.platform(), id: PortId(0) }));
    let (platform, listener) = (testbed.platform(), link.clone());
    testbed.platform().spawn(Box::pin(async move {
        loop {
            listener.handle(platform.next_event(PortId(0)).await);
        }
    }));
    let enclosure = testbed.block_on(async move { link.detect().await }).unwrap().unwrap();
    assert_eq!((enclosure.name.as_str(), testbed.traffic(0)), ("egpusim eGPU enclosure", [0; 2]));
}
