use std::os::unix::fs::FileExt;

use egpusim_machine::{Fault, LinkPreset};
use egpusim_scenario::Effect;
use egpusim_spec::host::BusAddr;
use egpusim_spec::port::PortId;

use crate::client::*;

const WINDOW: u32 = 0xc000_0000;
const RTX_4090: u32 = 0x2684_10de;
const MEMORY_AND_BUS_MASTER: u32 = 6;

/// Gives out bus numbers and addresses of its own, as Linux does.
fn enumerated() -> Client {
    let mut client = Client::new(LinkPreset::Oculink);
    client.write(CONFIG, 0x18, WINDOW);
    client.write(ECAM, ecam(0, 1, 0x18), 0x05_05_00);
    client.await_value(ECAM, ecam(5, 0, 0), RTX_4090);
    client.write(ECAM, ecam(0, 1, 0x20), (WINDOW + 0xf0_0000) | WINDOW >> 16);
    client.write(ECAM, ecam(5, 0, 0x10), WINDOW);
    for function in [ecam(0, 1, 4), ecam(5, 0, 4)] {
        client.write(ECAM, function, MEMORY_AND_BUS_MASTER);
    }
    client
}

#[test]
fn the_device_is_a_vmd_whose_bars_can_be_sized() {
    let mut client = Client::new(LinkPreset::Tb4);
    assert_eq!(client.read(CONFIG, 0), 0x28c0_8086);
    client.write(CONFIG, 0x18, !0);
    assert_eq!(u64::from(!client.read(CONFIG, 0x18)) + 1, client.server.windows.low);
    assert_eq!(client.read(ECAM, ecam(0, 7, 8)) >> 16, 0x0604, "a root port");
    assert_eq!(client.read(ECAM, ecam(0, 2, 0)), !0, "nothing is there");
}

#[test]
fn a_register_is_read_over_the_link_until_the_cable_is_pulled() {
    let mut client = enumerated();
    assert_eq!(client.read(LOW_BAR, 0) >> 20, 0x192, "BOOT_0 names AD102");
    client.server.rig.inject(0, Effect::Apply { fault: Fault::LinkDrop, duration: None }).unwrap();
    client.await_value(LOW_BAR, 0, !0);
}

#[test]
fn a_hot_plug_interrupt_is_written_where_the_guest_aimed_it() {
    let mut client = enumerated();
    let capability = |client: &mut Client, id| {
        let mut at = client.read(ECAM, ecam(0, 1, 0x34)) & 0xff;
        while client.read(ECAM, ecam(0, 1, at.into())) & 0xff != id {
            at = client.read(ECAM, ecam(0, 1, at.into())) >> 8 & 0xff;
        }
        ecam(0, 1, at.into())
    };
    let (msi, express) = (capability(&mut client, 0x05), capability(&mut client, 0x10));
    let is_64_bit = client.read(ECAM, msi) & 1 << 23 != 0;
    client.write(ECAM, msi + 4, 0xfee0_1004);
    client.write(ECAM, msi + if is_64_bit { 12 } else { 8 }, 0x31);
    client.write(ECAM, msi, 1 << 16);
    // Clears the slot's events, and enables those of the link.
    client.write(ECAM, express + 0x18, 0x011f_0000 | 1 << 12 | 1 << 5);
    client.writes.clear();
    client.server.rig.inject(0, Effect::Apply { fault: Fault::LinkDrop, duration: None }).unwrap();
    client.await_value(LOW_BAR, 0, !0);
    client.await_value(LOW_BAR, 0, !0);
    let expected =
        [&0xfee0_1004_u64.to_ne_bytes()[..], &4_u64.to_ne_bytes(), &[0x31, 0, 0, 0]].concat();
    assert_eq!(client.writes, [expected]);
}

#[test]
fn the_guests_memory_is_the_hosts_until_it_is_unmapped() {
    let (mut client, ram) = (Client::new(LinkPreset::Tb4), ram(0x4000));
    ram.write_all_at(b"page two", 0x2000).unwrap();
    // The first has no file, so the descriptor must not be taken for its own.
    let rom = [32 | 1 << 32, 0, 0xc_0000, 0x2_0000].map(u64::to_ne_bytes).concat();
    client.send(&message(DMA_MAP, &rom), None);
    assert_eq!(client.map(Some(&ram), [0x2000, 0x7000, 0x1000]), Answer::Body(vec![]));
    assert_eq!(client.answer(), Answer::Body(vec![]));
    let seen = |client: &Client| {
        client.server.rig.machine().dma_slice(PortId(0), BusAddr(0x7000), 8).map(|it| it.to_vec())
    };
    assert_eq!(seen(&client).unwrap(), b"page two");
    assert!(matches!(client.unmap(0, 0x10_000), Answer::Body(_)));
    assert_eq!(seen(&client), None);
}

#[test]
fn a_copy_by_the_cpu_is_progress_and_a_poll_is_not() {
    let mut client = enumerated();
    for _ in 0..8 {
        client.read(LOW_BAR, 0);
    }
    assert_eq!(client.server.copied_bytes(), 0);
    for word in 1..9 {
        client.read(LOW_BAR, 4 * word);
    }
    assert_eq!(client.server.copied_bytes(), 32);
}
