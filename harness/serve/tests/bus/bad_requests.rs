//! Malformed, oversized and cut-off requests.

use std::io::{self, Write};
use std::net::Shutdown;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::client::*;

#[test]
fn a_wrong_request_gets_its_cause_and_the_connection_goes_on() {
    let served = Served::start("");
    let mut client = served.connect();
    for (command, target, first, second, cause) in [
        (MAP_BAR, 2, 0, 0, "BAR 2"),
        (CFG_READ, 0, 1, 4, "aligned"),
        (CFG_READ, 0, 4096, 4, "within"),
        (MMIO_READ, 0, u64::MAX, 4, "within"),
        (MMIO_READ, 1, 0, 1 << 30, "limit"),
        (MAP_SYSMEM, 0, u64::MAX, 0, "between"),
        (SYSMEM_READ, 9, 0, 4, "handle 9"),
    ] {
        let error = client.call(command, target, first, second).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert!(client.read(MMIO_READ, 0, 0, 0).is_empty());
    served.finish();
}

#[test]
fn a_request_that_cannot_be_answered_in_step_closes_only_its_connection() {
    let served = Served::start("");
    for (command, offset, len) in [(200, 0, 0), (MMIO_WRITE, 0, u64::MAX), (MMIO_WRITE, 1 << 40, 0)]
    {
        let mut client = served.connect();
        assert!(client.call(command, 0, offset, len).is_err() && client.is_closed());
    }
    assert!(served.connect().call(PING, 0, 0, 0).is_ok());
    served.finish();
}

#[test]
fn the_server_outlives_any_requests_cut_off_anywhere() {
    let served = Served::start("");
    let number =
        || prop_oneof![4 => 0..40u64, 1 => any::<u64>().prop_map(|number| number | 1 << 40)];
    let request = (0..14u8, 0..4u32, [number(), number(), number()])
        .prop_map(|(command, target, arguments)| frame(command, target, arguments));
    let config = ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), ..Default::default() };
    let outcome = TestRunner::new(config).run(
        &(prop::collection::vec(request, 1..20), 0..33usize),
        |(requests, cut)| {
            let (mut client, bytes) = (served.connect(), requests.concat());
            // The server may hang up first.
            _ = client.0.write_all(&bytes[..bytes.len() - cut]);
            _ = client.0.shutdown(Shutdown::Write);
            _ = io::copy(&mut client.0, &mut io::sink());
            prop_assert!(served.connect().probe().is_ok());
            Ok(())
        },
    );
    outcome.unwrap();
    served.finish();
}
