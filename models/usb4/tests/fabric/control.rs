use egpusim_sim::{Span, Time};
use egpusim_spec::port::SecurityLevel;
use egpusim_spec::usb4::registers::{adapter, operation, router};
use egpusim_spec::usb4::{Body, Notification, Route, Space, challenge_response};
use egpusim_usb4::{Config, FrameKind, Side};
use proptest::prelude::*;

use crate::rig::{DEVICE, HOST, LANE, PCIE, Rig, access};
use crate::seeded;

fn refusal(rig: &mut Rig, route: Route, space: Space, adapter: u8, address: u16) -> Notification {
    match rig.ask(route, Body::ReadRequest(access(space, adapter, address, 1)))[..] {
        [.., Body::Notification { code, .. }] => code,
        ref other => panic!("the read gave {other:?}"),
    }
}

#[test]
fn the_device_router_is_out_of_reach_until_the_port_is_unlocked() {
    let mut rig = Rig::new(Config::default());
    assert_eq!(refusal(&mut rig, DEVICE, Space::Router, 0, 0), Notification::Locked);
    rig.unlock();
    assert_eq!(rig.read(DEVICE, Space::Router, 0, router::IDS), 0x5786_8086);
}

#[test]
fn what_a_router_does_not_have_is_refused_by_name() {
    let mut rig = Rig::new(Config::default());
    assert_eq!(refusal(&mut rig, HOST, Space::Adapter, 9, 0), Notification::BadAdapter);
    assert_eq!(refusal(&mut rig, HOST, Space::Router, 0, 500), Notification::BadAddress);
    assert_eq!(refusal(&mut rig, Route(7), Space::Router, 0, 0), Notification::NotConnected);
}

#[test]
fn read_only_words_ignore_writes() {
    let mut rig = Rig::new(Config::default());
    rig.write(HOST, Space::Adapter, LANE, adapter::KIND, &[!0]);
    assert_eq!(rig.read(HOST, Space::Adapter, LANE, adapter::KIND), adapter::LANE);
}

#[test]
fn a_host_whose_firmware_forbids_pcie_has_no_pcie_adapter() {
    let mut rig = Rig::new(Config { security: SecurityLevel::NoPcie, ..Config::default() });
    assert_eq!(rig.read(HOST, Space::Adapter, PCIE, adapter::KIND), adapter::INACTIVE);
}

#[test]
fn the_enclosure_answers_a_challenge_until_its_key_is_withdrawn() {
    let mut rig = Rig::new(Config::default());
    rig.unlock();
    let challenge = |rig: &mut Rig| {
        rig.write(DEVICE, Space::Router, 0, router::DATA, &[7; 8]);
        let start = operation::CHALLENGE | router::OPERATION_VALID;
        rig.write(DEVICE, Space::Router, 0, router::OPERATION, &[start]);
        let status = rig.read(DEVICE, Space::Router, 0, router::OPERATION);
        (router::OPERATION_STATUS.get(status), rig.read(DEVICE, Space::Router, 0, router::DATA))
    };
    assert_eq!(challenge(&mut rig), (0, challenge_response(&Config::default().key, &[7; 8])[0]));
    rig.fabric.set_key_withdrawn(true);
    assert_eq!(challenge(&mut rig), (1, 7));
}

#[test]
fn mute_routers_answer_nothing_but_keep_the_tunnel() {
    let mut rig = Rig::tunnelled(Config::default(), 64);
    rig.fabric.set_control_mute(true);
    assert_eq!(rig.ask(HOST, Body::ReadRequest(access(Space::Router, 0, 0, 1))), []);
    assert_eq!(rig.stream(&[1; 20], 1).0, [[1; 20]]);
}

#[test]
fn a_hot_plug_event_is_repeated_until_it_is_acknowledged() {
    let mut rig = Rig::new(Config::default());
    rig.fabric.set_plugged(rig.now, false);
    let event = Body::HotPlug { adapter: LANE, unplugged: true };
    assert_eq!(rig.run_for(Span::millis(300)), [event.clone(), event]);
    rig.ask(HOST, Body::HotPlugAck { adapter: LANE, unplugged: true });
    assert_eq!(rig.fabric.deadline(), Time::NEVER);
}

proptest! {
    #![proptest_config(seeded(200))]

    /// Each step is a write to anywhere, then maybe a fault, then a frame.
    #[test]
    fn any_writes_and_faults_leave_a_fabric_that_answers_and_comes_to_rest(
        steps in prop::collection::vec(
            (0u64..3, 0usize..4, 0u8..6, 0u16..34, prop::collection::vec(any::<u32>(), 0..4), 0u8..16),
            1..60,
        ),
    ) {
        let mut rig = Rig::tunnelled(Config::default(), 64);
        for (route, space, adapter, address, data, fault) in steps {
            let space = [Space::Path, Space::Adapter, Space::Router, Space::Counters][space];
            rig.ask(Route(route), Body::WriteRequest(access(space, adapter, address, data.len()), data));
            let on = fault % 2 == 0;
            match fault / 2 {
                0 => rig.fabric.set_plugged(rig.now, on),
                1 => rig.fabric.set_asleep(rig.now, on),
                2 => rig.fabric.set_lane_lost(rig.now, on),
                3 => rig.fabric.set_bit_error_rate(if on { 0.02 } else { 1.0 }),
                _ => {}
            }
            rig.fabric.send(rig.now, Side::Device, FrameKind::Tlp, &vec![0; 20 * usize::from(address)]);
            while rig.fabric.receive(rig.now, Side::Host).is_some() {}
        }
        rig.run_for(Span::secs(2));
        prop_assert_eq!(rig.fabric.deadline(), Time::NEVER);
        prop_assert_eq!(rig.read(HOST, Space::Router, 0, router::IDS), 0x7ec2_8086);
    }
}
