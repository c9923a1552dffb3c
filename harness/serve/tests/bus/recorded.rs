//! tinygrad 0.14.0's boot and vector add, with tinygrad absent.
//!
//! benches/tinygrad_boot.py makes the recording.

use std::io::{Read, Write};

use flate2::read::GzDecoder;

use crate::client::Served;

/// How long a wait takes may change with the link's figures, so a read is repeated until it agrees.
const MOST_POLLS: usize = 500;

fn exchanges(mut rest: &[u8]) -> Vec<[&[u8]; 2]> {
    let mut parts = Vec::new();
    while let Some((len, tail)) = rest.split_first_chunk() {
        let (part, tail) = tail.split_at(u32::from_le_bytes(*len) as usize);
        parts.push(part);
        rest = tail;
    }
    parts.as_chunks().0.to_vec()
}

#[test]
fn tinygrads_requests_get_the_replies_that_they_got_when_its_sum_was_right() {
    let mut recording = Vec::new();
    GzDecoder::new(&include_bytes!("tinygrad-add.gz")[..]).read_to_end(&mut recording).unwrap();
    let exchanges = exchanges(&recording);
    let sum = [4i32, 6].map(i32::to_le_bytes);
    assert!(exchanges.iter().any(|[_, reply]| reply.get(17..) == Some(sum.as_flattened())));

    let served = Served::start("");
    let mut client = served.connect();
    for repeats in exchanges.chunk_by(|[a, reply], [b, _]| a == b && !reply.is_empty()) {
        let [request, reply] = repeats[repeats.len() - 1];
        let agrees = (0..MOST_POLLS).any(|_| {
            client.0.write_all(request).unwrap();
            client.bytes(reply.len() as u64) == reply
        });
        assert!(agrees, "the reply to {request:02x?} has changed");
    }
    served.finish();
}
