//! PCIe packets against outside references. The vectors were encoded by cocotbext-pcie 0.2.16.

use egpusim_spec::host::BusAddr;
use egpusim_spec::pcie::dllp::{self, Class, Dllp, FlowControl, Phase};
use egpusim_spec::pcie::tlp::{Attributes, Header, Kind, Status, Tlp, field};
use egpusim_spec::pcie::transaction::pieces;
use egpusim_spec::port::Bdf;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

fn vectors(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn bytes(text: &str) -> Vec<u8> {
    hex::decode(text.replace(' ', "")).unwrap()
}

fn number(value: &Value) -> Option<u32> {
    value.as_bool().map(u32::from).or(value.as_u64().map(|number| number as u32))
}

fn header_of(vector: &Value) -> Header {
    let kind: Kind = vector["kind"].as_str().unwrap().parse().unwrap();
    let (requester, completer) = match kind.class() {
        Class::Completion => (field::TARGET, field::SENDER),
        _ => (field::SENDER, field::TARGET),
    };
    let mut header = Header::new(kind)
        .with_tag(number(&vector["tag"]).unwrap())
        .with_attributes(Attributes::from_bits(number(&vector["attr"]).unwrap()).unwrap());
    for (key, field) in [
        ("tc", field::TRAFFIC_CLASS),
        ("at", field::ADDRESS_TYPE),
        ("td", field::DIGEST),
        ("ep", field::POISONED),
        ("th", field::HINTS),
        ("ln", field::LIGHTWEIGHT_NOTIFICATION),
        ("length_dw", field::LENGTH),
        ("requester_id", requester),
        ("completer_id", completer),
        ("first_be", field::FIRST_BYTES),
        ("last_be", field::LAST_BYTES),
        ("bcm", field::BYTE_COUNT_MODIFIED),
        ("byte_count", field::BYTE_COUNT),
        ("lower_address", field::LOWER_ADDRESS),
    ] {
        header = number(&vector[key]).map_or(header, |value| header.with(field, value));
    }
    if let Some(offset) = number(&vector["register_offset"]) {
        header = header.with(field::REGISTER, offset / 4);
    }
    if let Some(status) = vector["status"].as_str() {
        header = header.with(field::STATUS, status.parse::<Status>().unwrap() as u32);
    }
    if let Some(address) = vector["address"].as_str() {
        header = header.with_address(BusAddr(u64::from_str_radix(&address[2..], 16).unwrap()));
    }
    header
}

#[test]
fn every_tlp_vector_encodes_and_decodes() {
    let vectors = vectors(include_str!("tlp-vectors.jsonl"));
    assert_eq!(vectors.len(), 300);
    for vector in vectors {
        let [wire, data] = ["hex", "data"].map(|key| bytes(vector[key].as_str().unwrap()));
        let (header, mut encoded) = (header_of(&vector), Vec::new());
        header.encode(&data, &mut encoded);
        assert_eq!(encoded, wire, "{vector}");
        let tlp = Tlp::decode(&wire).unwrap();
        assert_eq!((tlp.header, tlp.payload), (header, &data[..]), "{vector}");
        assert_eq!(vector["kind"], tlp.kind.to_string());
    }
}

fn dllp_of(vector: &Value) -> Dllp {
    let (kind, get) = (vector["kind"].as_str().unwrap(), |key| number(&vector[key]).unwrap());
    for phase in [Phase::Init1, Phase::Init2, Phase::Update] {
        if let Some(class) = Class::ALL.into_iter().find(|class| format!("{phase}_{class}") == kind)
        {
            let [channel, header_scale, headers, data_scale] =
                ["vc", "hdr_scale", "hdr_fc", "data_scale"].map(|key| get(key) as u8);
            let data = get("data_fc") as u16;
            return Dllp::FlowControl(FlowControl {
                phase,
                class,
                channel,
                header_scale,
                headers,
                data_scale,
                data,
            });
        }
    }
    match kind {
        "ACK" => Dllp::Ack(get("seq") as u16),
        "NAK" => Dllp::Nak(get("seq") as u16),
        "DATA_LINK_FEATURE" => Dllp::Feature {
            supported: get("feature_support"),
            acknowledged: get("feature_ack") == 1,
        },
        signal => Dllp::Signal(signal.parse().unwrap()),
    }
}

#[test]
fn every_dllp_vector_encodes_and_decodes() {
    let vectors = vectors(include_str!("dllp-vectors.jsonl"));
    assert_eq!(vectors.len(), 61);
    for vector in vectors {
        let wire = bytes(vector["hex"].as_str().unwrap());
        assert_eq!(dllp_of(&vector).encode()[..], wire, "{vector}");
        assert_eq!(Dllp::decode(&wire), Ok(dllp_of(&vector)));
    }
}

/// From an analyser's capture: github.com/cyrozap/agilent-pcie-analyzer-re (CC0).
#[test]
fn the_crcs_match_a_real_links() {
    for (sequence, tlp, lcrc) in [
        (5, "33000000 00000019 00000000 00000000", "fa26064b"),
        (4, "35000000 0000001b 00000000 00000000", "dbacc7b1"),
    ] {
        let mut frame = Vec::new();
        dllp::frame(sequence, &bytes(tlp), &mut frame);
        assert_eq!(frame, bytes(&format!("{sequence:04x} {tlp} {lcrc}")));
        assert_eq!(dllp::unframe(&frame), Some((sequence, &bytes(tlp)[..])));
        assert_eq!(Tlp::decode(&bytes(tlp)).unwrap().kind, Kind::Msg);
    }
    assert_eq!(Dllp::Ack(0).encode()[..], bytes("00000000 b362"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_bytes_decode_or_are_refused(bytes in prop::collection::vec(any::<u8>(), 0..40)) {
        if let Ok(tlp) = Tlp::decode(&bytes) {
            prop_assert!(tlp.data().len() <= tlp.payload.len());
        }
        if let Ok(packet) = Dllp::decode(&bytes) {
            prop_assert_eq!(Dllp::decode(&packet.encode()), Ok(packet));
        }
    }

    #[test]
    fn one_wrong_bit_never_passes_a_crc(tlp in prop::collection::vec(any::<u8>(), 12..150), bit: usize) {
        let (mut frame, mut ack) = (Vec::new(), Dllp::Ack(7).encode());
        dllp::frame(7, &tlp, &mut frame);
        for packet in [&mut frame[..], &mut ack] {
            packet[bit / 8 % packet.len()] ^= 1 << (bit % 8);
        }
        prop_assert!(dllp::unframe(&frame).is_none() && Dllp::decode(&ack).is_err());
    }

    #[test]
    fn completions_bring_a_read_of_any_alignment_back(
        address in 0_u64..1 << 40,
        data in prop::collection::vec(any::<u8>(), 1..512),
    ) {
        let request = Header::memory_read(Bdf(0x300), BusAddr(address), data.len());
        prop_assert_eq!((request.data_address(), request.data_len()), (BusAddr(address), data.len()));
        let mut joined: Vec<u8> = Vec::new();
        for (offset, len) in pieces(BusAddr(address), data.len(), 64) {
            let mut wire = Vec::new();
            request.reply_with_data(Bdf(0), offset, len).encode(&data[offset..][..len], &mut wire);
            let completion = Tlp::decode(&wire).unwrap();
            joined.extend(completion.data());
            prop_assert_eq!(completion.header.ends_request(), joined.len() == data.len());
        }
        prop_assert_eq!(joined, data);
    }
}
