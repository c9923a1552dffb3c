use std::fs;

use egpusim_driver::{Policy, State};
use egpusim_machine::{Fault, LinkPreset};
use egpusim_scenario::*;
use egpusim_sim::Span;

use crate::parse;

const EXAMPLE: &str = r#"description = "The cable is pulled during an upload and put back"

[machine]
link = "TB3"

[policy]
max_retry_count = 5
enable_auto_recovery = 0
retry_delay_ms = "1 s"

[workload]
kind = "vector-add"
size = "16 MiB"

[[fault]]
kind = "link-drop"
on = "launch#2"
at = "250 µs"
for = "800ms"

[expect]
outcome = "recovered"
states = ["Connected", "ERROR", "TunnelSetup", "force_disconnect"]
counters = { replays = ">= 1", attempts = 2 }
"#;

#[test]
fn every_table_is_read() {
    let scenario = parse(EXAMPLE).unwrap();
    assert_eq!(scenario.machine.link, LinkPreset::Tb3);
    let policy = scenario.policy;
    assert_eq!((policy.max_retry_count, policy.retry_delay_ms), (5, 1000));
    assert!(!policy.enable_auto_recovery);
    assert_eq!(scenario.workload, Workload::VectorAdd { bytes: 16 << 20, repeat: 1 });
    let moment = Some(Moment { milestone: Milestone::Launch, nth: 2 });
    let trigger = Trigger { moment, delay: Span::micros(250) };
    let effect = Effect::Apply { fault: Fault::LinkDrop, duration: Some(Span::millis(800)) };
    assert_eq!(scenario.faults, [ScheduledFault { gpu: 0, trigger, effect }]);
    let states = [State::Connected, State::Error, State::TunnelSetup, State::ForceDisconnect];
    assert_eq!(scenario.expect.states, states);
    assert!(scenario.expect.counters.contains(&(Counter::Attempts, Bound::exactly(2))));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("windows.toml");
    let text = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        fs::write(&path, bytes).unwrap();
        assert_eq!(Scenario::load(&path), parse(EXAMPLE));
    }
}

#[test]
fn so_does_one_copied_from_a_web_page() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, EXAMPLE.replace(' ', "\u{a0}")).unwrap();
    assert_eq!(Scenario::load(file.path()), parse(EXAMPLE));
}

#[test]
fn every_fault_needs_only_its_kind_and_a_trigger() {
    for kind in FAULTS {
        let scenario = parse(&format!("[[fault]]\nkind = '{kind}'\nat = 0")).unwrap();
        assert_eq!(scenario.faults[0].effect.kind().name, kind.name);
    }
}

#[test]
fn a_kernels_files_are_found_beside_the_scenario() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("k.ptx"), "// PTX").unwrap();
    fs::write(folder.path().join("x.bin"), [1, 2, 3]).unwrap();
    let text = "[workload]\nkind = 'ptx'\nfile = 'k.ptx'\nblock = [8, 4]\n\
        arg = [{ type = 'i32', value = -1 }, { type = 'buffer', input = 'x.bin' }]";
    fs::write(folder.path().join("s.toml"), text).unwrap();

    let workload = Scenario::load(&folder.path().join("s.toml")).unwrap().workload;
    let Workload::Ptx(kernel) = &workload else { panic!("{workload:?}") };
    assert_eq!(kernel.block, [8, 4, 1]);
    assert_eq!(kernel.arguments[0], Argument::Scalar { element: Element::I32, bits: 0xffff_ffff });
    let files: Vec<&[u8]> = workload.files().iter().map(|file| &*file.bytes).collect();
    assert_eq!(files, [b"// PTX".as_slice(), &[1, 2, 3]]);
}

#[test]
fn a_command_line_sets_the_same_keys() {
    let mut policy = Policy::default();
    set_policy(&mut policy, "enable_data_integrity=false").unwrap();
    assert!(!policy.enable_data_integrity);
    let slip = set_policy(&mut policy, "thermal_limt=80").unwrap_err();
    assert!(slip.ends_with("did you mean `thermal_limit`?"));

    let effect = parse_effect("thermal-trip", &["celsius=95 °C", "for=2s"]).unwrap();
    assert_eq!(effect.to_string(), "thermal-trip (for 2 s, celsius 95)");
    assert!(parse_effect("poison", &["for=2s"]).unwrap_err().contains("does not apply"));
}

#[test]
fn the_schema_has_each_faults_own_keys() {
    let schema = schema();
    let kinds = schema["properties"]["fault"]["items"]["oneOf"].as_array().unwrap();
    let keys = |name| &kinds.iter().find(|it| it["properties"]["kind"]["const"] == name).unwrap()["properties"];
    assert_eq!(keys("thermal-trip")["celsius"]["default"], 92);
    assert!(keys("crc-error")["for"].is_null());
}
