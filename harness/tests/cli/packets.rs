//! `decode` and `lspci`.

use std::fs::File;

use serde_json::Value;

use crate::{Desk, Ran, assert_in_order, shipped};

fn decode(arguments: &[&str], input: impl AsRef<[u8]>) -> Ran {
    let desk = Desk::new();
    let input = File::open(desk.write("input", input).path("input")).unwrap();
    let output = desk.command(&[&["decode"], arguments].concat()).stdin(input).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

#[test]
fn every_vector_decodes_to_its_own_json() {
    for layer in ["tlp", "dllp"] {
        let lines = shipped(&format!("models/spec/tests/pcie/{layer}-vectors.jsonl"));
        let vectors: Vec<Value> =
            lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let hex: Vec<_> = vectors.iter().map(|vector| vector["hex"].as_str().unwrap()).collect();
        assert_eq!(decode(&[layer, "--json"], hex.join("\n")).json(), vectors);
    }
}

#[test]
fn hex_is_read_however_it_was_typed() {
    let plain = Desk::new().egpusim(&["decode", "tlp", "40000001f8ad990f28e1d5d00b8b7812"]).stdout;
    assert_in_order(
        &plain,
        &["MWr32", "requester_id=f8:15.5", "address=0x28e1d5d0", "data=0b8b7812"],
    );
    assert_eq!(
        decode(&["TLP"], "\u{feff}\r\n 0x40000001 F8AD990F\t28:e1:d5:d0, 0b8b7812 \r\n").stdout,
        plain
    );
    assert_eq!(decode(&["tlp", "40000001", "f8ad990f", "28e1d5d0", "0b8b7812"], "").stdout, plain);
}

#[test]
fn a_captured_frame_gives_its_sequence_number() {
    let ran = decode(&["tlp"], "0005 33000000 00000019 00000000 00000000 fa26064b");
    assert_in_order(&ran.stdout, &["Msg", "PME_Turn_Off", "seq=5"]);
}

#[test]
fn a_kernel_log_gives_its_headers_and_nothing_else() {
    let log = b"[ 1.5] pcieport 0000:80:1b.4: AER: Uncorrectable error \xff\n\
        [ 1.6] pcieport 0000:80:1b.4: AER:   TLP Header: 0x34000000 0x00000052 0x00000000 0x00000000\n\
        May 02 18:39:32 host kernel: nvidia 0000:04:00.0: AER:   TLP Header: 40000001 0000000f 80000008 00000000\n\
        pcieport 0000:00:01.2: AER:   TLP Header: ffffffff ffffffff ffffffff ffffffff\n";
    let ran = decode(&["tlp"], log);
    assert_eq!((ran.status, ran.stdout.lines().count()), (0, 3));
    assert_in_order(
        &ran.stdout,
        &["PTM_Request", "MWr32", "0x80000008", "header_only", "could not be read"],
    );
}

#[test]
fn a_bad_packet_is_named_and_the_others_are_still_decoded() {
    let ran = decode(&["dllp"], "00000000b363\n00000000b362\nxyz0");
    assert_eq!((ran.status, ran.stdout.as_str()), (2, "ACK seq=0\n"));
    assert_in_order(&ran.stderr, &["line 1", "b363", "b362", "line 3", "not hex"]);
    decode(&["tlp"], "40000002f8ad99ff28e1d5d00b8b7812").assert_refused(&["20 bytes", "16"]);
    decode(&["tlp"], "\n").assert_refused(&["no packet"]);
}

#[test]
fn lspci_dumps_every_function_in_full() {
    let dump = Desk::new().egpusim(&["lspci", "--link", "TB3", "--gpu", "rtx3090"]).stdout;
    let titles = [
        "00:07.0 PCI bridge",
        "00:0d.0 USB controller",
        "01:00.0 PCI bridge",
        "8086:15da",
        "03:00.0 VGA",
        "00: de 10 04 22",
        "ff0: ",
    ];
    assert_in_order(&dump, &titles);
    assert_eq!(dump.lines().count(), 5 * (1 + 256 + 1));
    Desk::new().egpusim(&["lspci", "--link", "tb44"]).assert_refused(&["tb44", "tb4"]);
}
