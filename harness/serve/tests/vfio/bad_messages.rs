use std::net::Shutdown;

use egpusim_machine::LinkPreset;
use nix::errno::Errno;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::client::*;

const INVALID: Answer = Answer::Errno(Errno::EINVAL as u32);

#[test]
fn a_request_that_makes_no_sense_gets_an_error() {
    let mut client = Client::new(LinkPreset::Tb4);
    assert_eq!(client.ask(99, &[]), Answer::Errno(Errno::ENOSYS as u32));
    assert_eq!(client.ask(REGION_READ, &[0; 15]), INVALID);
    for (region, offset, count) in [
        (CONFIG, 4094, 4),
        (CONFIG, !0, 4),
        (1, 0, 4),
        (99, 0, 4),
        (ECAM, 2, 4),
        (LOW_BAR, 0, 0),
        (4, 0, !0),
    ] {
        assert_eq!(client.ask(REGION_READ, &access(region, offset, count)), INVALID);
    }
    assert_eq!(client.ask(REGION_WRITE, &access(CONFIG, 0, 4)), INVALID, "it has no data");
    assert_eq!(client.read(CONFIG, 0), 0x28c0_8086);
}

#[test]
fn a_mapping_must_be_whole_pages_of_its_file_at_free_addresses() {
    let (mut client, ram) = (Client::new(LinkPreset::Tb4), ram(0x4000));
    for bad in
        [[0x3000, 0, 0x2000], [!0, 0, 0x1000], [0, 0x10, 0x1000], [0, !0xfff, 0x2000], [0; 3]]
    {
        assert_eq!(client.map(Some(&ram), bad), INVALID, "{bad:x?}");
    }
    assert_eq!(client.map(Some(&ram), [0, 0x8000, 0x2000]), Answer::Body(vec![]));
    assert_eq!(client.map(Some(&ram), [0, 0x9000, 0x2000]), Answer::Errno(Errno::EEXIST as u32));
    assert_eq!(client.unmap(0x9000, 0x1000), INVALID, "that is half of a mapping");
}

#[test]
fn a_guest_that_cannot_be_served_is_sent_away_and_the_next_is_not() {
    let mut client = Client::new(LinkPreset::Tb4);
    assert_eq!(client.map(None, [0, 0, 1 << 30]), Answer::Closed);
    assert!(client.server.complaints[0].contains("memory-backend-memfd"));
    let sized = |size: u32| [&[0, 0, 1, 0][..], &size.to_ne_bytes(), &[0; 8]].concat();
    for bytes in [sized(3), sized(!0), message(REGION_READ, &access(CONFIG, 0, 4))] {
        client.reconnect();
        client.send(&bytes, None);
        assert_eq!(client.answer(), Answer::Closed);
    }
    client.reconnect();
    client.send(&message(VERSION, &[0; 20])[..25], None);
    client.stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.answer(), Answer::Closed);
    client.reconnect();
    client.greet();
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_well_framed_request_is_answered(
        requests in vec((1_u16..16, vec(prop_oneof![0_u32..10, 0..1_u32 << 21, any::<u32>()], 0..9)), 1..40),
    ) {
        let mut client = Client::new(LinkPreset::Tb4);
        for (command, words) in requests {
            let body = Vec::from_iter(words.into_iter().flat_map(u32::to_ne_bytes));
            if client.ask(command, &body) == Answer::Closed {
                prop_assert_eq!(command, DMA_MAP);
                break;
            }
        }
    }
}
