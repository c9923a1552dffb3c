use egpusim_sim::{Span, Time};
use egpusim_spec::usb4::registers::lane;
use egpusim_spec::usb4::{Body, Generation};
use egpusim_usb4::{Config, FrameKind, Notice, Side};

use crate::rig::{LANE, Rig};

#[test]
fn a_gen3_link_starts_on_one_lane_and_software_bonds_the_second() {
    let mut rig = Rig::new(Config::default());
    assert_eq!(lane::WIDTH.get(rig.link_word()), lane::SINGLE);
    rig.unlock();
    rig.bond();
    assert_eq!(lane::WIDTH.get(rig.link_word()), lane::BONDED);
}

#[test]
fn a_gen4_link_starts_on_both() {
    let rig = Rig::new(Config { generation: Generation::Gen4, ..Config::default() });
    assert_eq!(rig.fabric.lanes(), 2);
}

#[test]
fn pulling_the_cable_loses_the_tunnel_and_the_frames_in_it() {
    let mut rig = Rig::tunnelled(Config::default(), 64);
    rig.fabric.send(rig.now, Side::Host, FrameKind::Tlp, &[1; 20]);
    rig.fabric.set_plugged(rig.now, false);
    assert_eq!(rig.run_for(Span::ZERO), [Body::HotPlug { adapter: LANE, unplugged: true }]);
    assert_eq!(rig.notices, [Notice::TunnelDown]);
    assert_eq!(rig.fabric.next_arrival(Side::Device), Time::NEVER);
    assert_eq!(lane::STATE.get(rig.link_word()), lane::STATE_UNPLUGGED);
}

#[test]
fn a_cable_put_back_trains_and_announces_itself_but_needs_a_new_tunnel() {
    let mut rig = Rig::tunnelled(Config::default(), 64);
    rig.fabric.set_plugged(rig.now, false);
    rig.fabric.set_plugged(rig.now, true);
    assert_eq!(lane::STATE.get(rig.link_word()), lane::STATE_TRAINING);
    assert_eq!(rig.run_for(Span::millis(60)), [Body::HotPlug { adapter: LANE, unplugged: false }]);
    assert_eq!((rig.fabric.lanes(), rig.fabric.tunnel_is_up()), (1, false));
    rig.unlock();
    rig.open_tunnel(16);
    assert_eq!(rig.notices, [Notice::TunnelDown, Notice::TunnelUp]);
}

#[test]
fn sleep_takes_the_tunnel_down_with_no_event() {
    let mut rig = Rig::tunnelled(Config::default(), 64);
    rig.fabric.set_asleep(rig.now, true);
    assert_eq!(rig.run_for(Span::secs(1)), []);
    assert_eq!(rig.notices, [Notice::TunnelDown]);
}

#[test]
fn a_lost_lane_halves_the_rate_until_it_returns() {
    let mut rig = Rig::tunnelled(Config::default(), 64);
    let seconds = |rig: &mut Rig| {
        rig.run_for(Span::millis(1));
        rig.stream(&[0; 150], 10_000).1.as_secs_f64()
    };
    let bonded = seconds(&mut rig);
    rig.fabric.set_lane_lost(rig.now, true);
    assert!((seconds(&mut rig) / bonded - 2.0).abs() < 0.01);
    rig.fabric.set_lane_lost(rig.now, false);
    assert_eq!(seconds(&mut rig), bonded);
    assert_eq!(rig.notices, []);
}
