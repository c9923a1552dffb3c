use egpusim_spec::usb4::{
    Body, ControlError, ControlPacket, Drom, DromError, DromLayout, Header, Received, Route, Space,
    hec,
};
use egpusim_usb4::Config;
use proptest::prelude::*;

use crate::rig::access;
use crate::seeded;

#[test]
fn the_published_hec_examples_match() {
    let examples = [[0xd0, 0xff, 0x13], [0xf0, 0xdf, 0x11], [0x10, 0x01, 0x08]];
    assert_eq!(examples.map(hec), [0xd4, 0x37, 0xda]);
}

/// The three words are a hot-plug event from the sample trace of Intel's tbtools.
#[test]
fn a_hot_plug_event_has_the_words_that_real_routers_send() {
    let body = Body::HotPlug { adapter: 5, unplugged: false };
    let (pdf, bytes) = ControlPacket { route: Route::HOST, body }.encode();
    assert_eq!((pdf, &bytes[..12]), (5, &[0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 5][..]));
}

#[test]
fn a_control_packet_ends_in_a_big_endian_crc32c() {
    let body = Body::ReadRequest(access(Space::Router, 0, 0, 5));
    let (_, bytes) = ControlPacket { route: Route(1), body }.encode();
    let bitwise = !bytes[..12].iter().fold(!0u32, |crc, &byte| {
        (0..8).fold(crc ^ u32::from(byte), |crc, _| crc >> 1 ^ ((crc & 1) * 0x82f6_3b78))
    });
    assert_eq!(bytes[8..], [0x0400_a000, bitwise].map(u32::to_be_bytes).concat());
}

#[test]
fn a_drom_with_a_changed_name_fails_its_crc() {
    let mut bytes = Config::default().drom.encode(DromLayout::Usb4);
    bytes[20] ^= 1;
    assert_eq!(Drom::decode(&bytes), Err(DromError::Crc));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn one_wrong_header_bit_is_corrected_and_two_are_caught(
        pdf in 0u8..16, hop in 0u8..128, len in 1u16..=256, first in 0..32, distance in 1..32,
    ) {
        let header = Header { pdf, hop, len };
        let flipped = |bits: u32| (u32::from_be_bytes(header.encode()) ^ bits).to_be_bytes();
        prop_assert_eq!(Header::decode(flipped(0)), Received::Intact(header));
        prop_assert_eq!(Header::decode(flipped(1u32 << first)), Received::Corrected(header));
        let two = 1u32 << first | 1u32 << ((first + distance) % 32);
        prop_assert_eq!(Header::decode(flipped(two)), Received::Uncorrectable);
    }

    #[test]
    fn a_control_packet_survives_the_wire_unless_a_bit_flips(
        route in 0u64..1 << 56,
        address in 0u16..0x2000,
        data in prop::collection::vec(any::<u32>(), 1..=60),
        bit: prop::sample::Index,
    ) {
        let body = Body::WriteRequest(access(Space::Path, 3, address, data.len()), data);
        let packet = ControlPacket { route: Route(route), body };
        let (pdf, mut bytes) = packet.encode();
        prop_assert_eq!(ControlPacket::decode(pdf, &bytes), Ok(packet));
        let bit = bit.index(8 * bytes.len());
        bytes[bit / 8] ^= 1 << (bit % 8);
        prop_assert_eq!(ControlPacket::decode(pdf, &bytes), Err(ControlError::Crc));
    }

    #[test]
    fn a_drom_reads_back_and_no_cut_copy_does(
        unique_id: u64, vendor in "\\PC{0,40}", name in "\\PC{0,40}", supply_watts: u16,
        ids: (u16, u16), is_usb4: bool,
        cut: prop::sample::Index,
    ) {
        let drom = Drom { unique_id, ids, vendor, name, supply_watts };
        let bytes = drom.encode(if is_usb4 { DromLayout::Usb4 } else { DromLayout::Thunderbolt3 });
        prop_assert_eq!(Drom::decode(&bytes), Ok(drom));
        prop_assert_eq!(Drom::decode(&bytes[..cut.index(bytes.len())]), Err(DromError::Truncated));
    }
}
