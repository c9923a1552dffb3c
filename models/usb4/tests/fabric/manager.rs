//! What Linux's connection manager asks of routers, beyond what our own driver does.

use egpusim_sim::{Span, Time};
use egpusim_spec::usb4::registers::vendor::{self, link_controller, plug_events};
use egpusim_spec::usb4::registers::{
    PathEntry, adapter, operation, pcie_adapter, port, router, tmu,
};
use egpusim_spec::usb4::{Body, ControlPacket, Drom, Notification, Route, Space};
use egpusim_usb4::{Config, Notice};

use crate::rig::{CAPABILITY, DEVICE, HOST, LANE, PCIE, Rig, access};

fn unlocked(config: Config) -> Rig {
    let mut rig = Rig::new(config);
    rig.unlock();
    rig
}

fn thunderbolt_3() -> Config {
    Config { tb3_mode: true, ..Config::default() }
}

fn enumerate(rig: &mut Rig, route: Route) {
    rig.write(route, Space::Router, 0, router::ROUTE_LOW, &[route.0 as u32, router::ROUTE_VALID]);
}

/// Where the first capability is whose header has `wanted` under `mask`.
fn find(
    rig: &mut Rig,
    route: Route,
    space: Space,
    adapter: u8,
    [mask, wanted]: [u32; 2],
) -> Option<u16> {
    let mut header = rig.read(route, space, adapter, 1);
    loop {
        let at = Some(adapter::NEXT_CAPABILITY.get(header) as u16).filter(|&at| at != 0)?;
        header = rig.read(route, space, adapter, at);
        if header & mask == wanted {
            return Some(at);
        }
    }
}

fn standard(id: u32) -> [u32; 2] {
    [adapter::CAPABILITY_ID.mask, adapter::CAPABILITY_ID.with(id)]
}

fn vendors(id: u32) -> [u32; 2] {
    let [mask, wanted] = standard(vendor::CAPABILITY);
    [mask | vendor::ID.mask, wanted | vendor::ID.with(id)]
}

#[test]
fn a_response_from_the_router_space_names_the_upstream_adapter() {
    let mut rig = unlocked(Config::default());
    for (route, kind) in [(HOST, adapter::HOST_INTERFACE), (DEVICE, adapter::LANE)] {
        let answers = rig.ask(route, Body::ReadRequest(access(Space::Router, 0, 0, 1)));
        let [Body::ReadResponse(echo, _)] = answers[..] else { panic!("{answers:?}") };
        assert_eq!(rig.read(route, Space::Adapter, echo.adapter, adapter::KIND), kind);
    }
}

#[test]
fn a_router_is_ready_once_it_has_its_route_and_setting_its_clock_leaves_that_alone() {
    let mut rig = unlocked(Config::default());
    assert_eq!(rig.read(DEVICE, Space::Router, 0, router::STATUS), 0);
    enumerate(&mut rig, DEVICE);
    let clock = find(&mut rig, DEVICE, Space::Router, 0, standard(tmu::CAPABILITY)).unwrap();
    rig.write(DEVICE, Space::Router, 0, clock + 3, &[16 << 16]);
    assert_eq!(rig.read(DEVICE, Space::Router, 0, clock + 3), 16 << 16);
    assert_eq!(rig.read(DEVICE, Space::Router, 0, router::STATUS), router::ROUTER_READY);
}

#[test]
fn adapters_give_their_numbers_hop_ids_and_credits() {
    let mut rig = Rig::new(Config::default());
    for (number, hop, first_hop, credits) in [(LANE, 15, 0, 2), (PCIE, 8, 8, 7)] {
        assert_eq!(
            adapter::NUMBER.get(rig.read(HOST, Space::Adapter, number, adapter::PLACE)),
            number.into()
        );
        assert_eq!(rig.read(HOST, Space::Adapter, number, adapter::HOPS), hop | hop << 11);
        let entry = rig.read(HOST, Space::Path, number, PathEntry::address(first_hop));
        assert_eq!(PathEntry::CREDITS.get(entry), credits);
    }
}

#[test]
fn only_the_host_asks_for_credits_for_its_interface() {
    let mut rig = unlocked(Config::default());
    for (route, kinds) in [(HOST, &[4, 5][..]), (DEVICE, &[4])] {
        let start = operation::BUFFER_ALLOCATION | router::OPERATION_VALID;
        rig.write(route, Space::Router, 0, router::OPERATION, &[start]);
        let count = rig.read(route, Space::Router, 0, router::METADATA) as u16;
        let kind = |index| rig.read(route, Space::Router, 0, router::DATA + index) & 0xffff;
        assert_eq!(Vec::from_iter((0..count).map(kind)), kinds);
    }
}

#[test]
fn a_reset_of_the_port_takes_the_tunnel_and_brings_a_plug_event() {
    let mut rig = Rig::tunnelled(Config::default(), 64);
    let ltssm =
        |rig: &mut Rig| pcie_adapter::LTSSM.get(rig.read(HOST, Space::Adapter, PCIE, CAPABILITY));
    assert_eq!(ltssm(&mut rig), pcie_adapter::L0);
    let at = find(&mut rig, HOST, Space::Adapter, LANE, standard(port::CAPABILITY)).unwrap();
    assert_eq!(rig.read(HOST, Space::Adapter, LANE, at + port::STATUS), port::BONDING_ENABLED);
    rig.write(HOST, Space::Adapter, LANE, at + port::CONTROL, &[port::DOWNSTREAM_RESET]);
    assert_eq!((ltssm(&mut rig), &rig.notices[..]), (0, &[Notice::TunnelDown][..]));
    rig.write(HOST, Space::Adapter, LANE, at + port::CONTROL, &[0]);
    assert_eq!(rig.run_for(Span::millis(60)), [Body::HotPlug { adapter: LANE, unplugged: false }]);
}

#[test]
fn no_retimer_answers_over_the_sideband() {
    let mut rig = Rig::new(Config::default());
    let at = find(&mut rig, HOST, Space::Adapter, LANE, standard(port::CAPABILITY)).unwrap();
    for (target, outcome) in [(2, port::NO_RESPONSE), (port::OWN_ROUTER, 0)] {
        let request = port::SIDEBAND_TARGET.with(target);
        rig.write(HOST, Space::Adapter, LANE, at + port::SIDEBAND, &[request | port::PENDING]);
        assert_eq!(rig.read(HOST, Space::Adapter, LANE, at + port::SIDEBAND), request | outcome);
    }
}

#[test]
fn an_event_that_nobody_took_comes_again_once_a_manager_has_started() {
    let mut rig = Rig::new(Config::default());
    rig.fabric.reset_host_router(rig.now);
    let plug = Body::HotPlug { adapter: LANE, unplugged: false };
    assert_eq!(rig.run_for(Span::secs(5)), vec![plug.clone(); 4]);
    assert_eq!(rig.fabric.deadline(), Time::NEVER);
    enumerate(&mut rig, HOST);
    assert_eq!(rig.run_for(Span::millis(300)), [plug]);
}

#[test]
fn a_sleeping_host_router_asks_to_be_woken_and_then_reports_only_a_plug() {
    for is_plugged_again in [false, true] {
        let mut rig = Rig::new(Config::default());
        enumerate(&mut rig, HOST);
        rig.write(HOST, Space::Router, 0, router::CONTROL, &[router::ENTER_SLEEP]);
        rig.fabric.set_plugged(rig.now, false);
        rig.fabric.set_plugged(rig.now, is_plugged_again);
        assert_eq!((rig.run_for(Span::secs(5)), &rig.notices[0]), (vec![], &Notice::Wake));
        enumerate(&mut rig, HOST);
        let plug = is_plugged_again.then_some(Body::HotPlug { adapter: LANE, unplugged: false });
        assert_eq!(rig.run_for(Span::millis(300)), Vec::from_iter(plug));
    }
}

#[test]
fn an_enumerated_host_router_reports_a_loss_of_power_once_it_is_over() {
    let mut rig = Rig::new(Config::default());
    enumerate(&mut rig, HOST);
    rig.fabric.set_asleep(rig.now, true);
    assert_eq!(rig.run_for(Span::secs(1)), []);
    rig.fabric.set_asleep(rig.now, false);
    let events = [true, false].map(|unplugged| Body::HotPlug { adapter: LANE, unplugged });
    assert_eq!(rig.run_for(Span::millis(60)), events);
}

#[test]
fn a_thunderbolt_3_router_has_its_drom_behind_the_pins_of_its_flash() {
    use plug_events::{BIT_BANG, CLOCK, FROM_FLASH, READ_COMMAND, TO_FLASH};
    let mut rig = unlocked(thunderbolt_3());
    let at = find(&mut rig, DEVICE, Space::Router, 0, vendors(plug_events::ID)).unwrap();
    let address = rig.read(DEVICE, Space::Router, 0, at + plug_events::DROM_ADDRESS);
    let mut clock = |out: bool| {
        let pins = BIT_BANG | if out { TO_FLASH } else { 0 };
        for word in [pins, pins | CLOCK] {
            rig.write(DEVICE, Space::Router, 0, at + plug_events::FLASH, &[word]);
        }
        rig.read(DEVICE, Space::Router, 0, at + plug_events::FLASH) & FROM_FLASH != 0
    };
    for bit in (0..24).rev() {
        clock((READ_COMMAND << 16 | address) >> bit & 1 == 1);
    }
    let bytes = [(); 64].map(|()| (0..8).fold(0, |byte, _| byte << 1 | u8::from(clock(false))));
    assert_eq!(Drom::decode(&bytes), Ok(Config::default().drom));
    let crc = bytes[1..9]
        .iter()
        .fold(0xff_u8, |crc, byte| (0..8).fold(crc ^ byte, |crc, _| crc << 1 ^ ((crc >> 7) * 7)));
    assert_eq!((bytes[0], bytes[13]), (crc, 1));
}

#[test]
fn a_thunderbolt_3_router_allows_bonding_in_its_link_controller_and_tunnels_with_only_a_route() {
    let mut rig = unlocked(thunderbolt_3());
    assert_eq!(find(&mut rig, DEVICE, Space::Adapter, LANE, standard(port::CAPABILITY)), None);
    let at = find(&mut rig, DEVICE, Space::Router, 0, vendors(link_controller::ID)).unwrap();
    let shape = rig.read(DEVICE, Space::Router, 0, at + link_controller::SHAPE);
    let first_port = at + link_controller::COMMON_WORDS.get(shape) as u16;
    let attributes =
        rig.read(DEVICE, Space::Router, 0, first_port + link_controller::PORT_ATTRIBUTES);
    assert_eq!(attributes, link_controller::BONDING_ENABLED);

    rig.open_tunnel(32);
    rig.write(DEVICE, Space::Router, 0, router::CONTROL, &[0]);
    assert_eq!(rig.notices, [Notice::TunnelUp]);
}

#[test]
fn every_notification_of_real_routers_decodes() {
    for code in [8, 9, 14].into_iter().chain(32..=39) {
        let body = Body::Notification { code: Notification::from_repr(code).unwrap(), adapter: 3 };
        let packet = ControlPacket { route: DEVICE, body };
        let (pdf, bytes) = packet.encode();
        assert_eq!((bytes[11], ControlPacket::decode(pdf, &bytes)), (code, Ok(packet)));
    }
}
