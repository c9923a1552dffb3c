use std::io::{Read, Write};

use egpusim_import::{Error, Options, import};
use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::*;

const PULLED_FOR_3_S: [&str; 1] = ["link-drop (for 3 s) at 2 ms"];

fn pulled_and_put_back([out, back]: [&str; 2]) -> String {
    format!("{out}{ROUTER_GONE}\n{out}{LINK_DOWN}\n{out}{XID_79}\n{back}{CARD_PRESENT}\n")
}

fn sample() -> String {
    pulled_and_put_back(["[   26.100000] ", "[   29.100000] "])
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_style_of_prefix_gives_the_same_fault_and_keeps_names_out() {
    for prefixes in [
        ["[   26.118141] ", "[   29.118141] "],
        ["[Thu May 17 15:09:58 2018] ", "[Thu May 17 15:10:01 2018] "],
        ["May 02 18:39:32 secret kernel: ", "May 02 18:39:35 secret kernel: "],
        ["avril 30 23:59:58 secret kernel: ", "mai 01 00:00:01 secret kernel: "],
        ["Oct 22 21:14:51.038599 secret kernel: ", "Oct 22 21:14:54.038599 secret kernel: "],
        ["2026-05-02T18:39:32+10:00 secret kernel: ", "2026-05-02T18:39:35+10:00 secret kernel: "],
        ["2026-05-02T18:39:32,500000+00:00 ", "2026-05-02T18:39:35,500000+00:00 "],
        ["1777700000.250000 secret kernel: ", "1777700003.250000 secret kernel: "],
        ["[  115.002891] secret kernel: ", "[  118.002891] secret kernel: "],
        [
            "Sep 19 16:18:02 secret kernel: [68183.615790] ",
            "Sep 19 16:18:09 secret kernel: [68186.615790] ",
        ],
        ["23:59:59  ", "00:00:02  "],
        [
            "[    2.137003] secret kernel: thunderbolt:tb_scan:851: ",
            "[    5.137003] secret kernel: pci:x:1: ",
        ],
        ["<font color=\"#26A269\">[   26.000000] </font>", "\x1b[32m[   29.000000] \x1b[0m"],
    ] {
        let log = pulled_and_put_back(prefixes);
        assert_eq!(faults(&log), PULLED_FOR_3_S, "{log}");
        assert!(!imported(&log).to_toml(true).contains("secret"));
    }
}

#[test]
fn a_quote_keeps_the_kernels_words_but_not_the_process() {
    let text = imported(format!("May 02 18:39:32 secret kernel: {XID_79}")).to_toml(false);
    assert!(
        text.contains(
            "# From line 1: NVRM: Xid (PCI:0000:06:00): 79, GPU has fallen off the bus.\n"
        ),
        "{text}"
    );
}

#[test]
fn lines_with_no_stamps_keep_their_order() {
    assert_eq!(faults(pulled_and_put_back(["", ""])), ["link-drop (for 1100 ms) at 2 ms"]);
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = sample();
    let utf16 = "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes);
    let expected = imported(&clean).to_toml(true);
    for variant in [
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        format!("\u{feff}{clean}").into_bytes(),
        clean.trim_end().into(),
        [b"\xfe\0\0\xc3", clean.as_bytes()].concat(),
        utf16.collect(),
        gzip(&clean),
    ] {
        assert_eq!(imported(variant).to_toml(true), expected);
    }
}

#[test]
fn an_archive_that_was_cut_off_imports_up_to_the_cut_and_says_so() {
    let packed = gzip(&(sample() + &"filler\n".repeat(100)));
    let cut = &packed[..packed.len() - 100];
    assert_eq!(faults(cut), PULLED_FOR_3_S);
    assert!(imported(cut).to_toml(false).contains("The input ends early"));
}

#[test]
fn the_journals_json_reads_compact_and_pretty() {
    let entry = |seconds: u64, transport, message: serde_json::Value| {
        let stamp = (1_777_700_000_000_000 + seconds * 1_000_000).to_string();
        serde_json::json!({ "MESSAGE": message, "_TRANSPORT": transport, "__REALTIME_TIMESTAMP": stamp, "_BOOT_ID": "a1" })
    };
    let entries = [
        entry(0, "kernel", LINK_DOWN.into()),
        entry(1, "stdout", CARD_PRESENT.into()),
        entry(3, "kernel", CARD_PRESENT.into()),
    ];
    assert_eq!(faults(entries.each_ref().map(|it| format!("{it}\n")).concat()), PULLED_FOR_3_S);
    assert_eq!(faults(entries.map(|it| format!("{it:#}\n")).concat()), PULLED_FOR_3_S);
    let bytes = entry(0, "kernel", LINK_DOWN.as_bytes().into());
    assert_eq!(faults(bytes.to_string()), ["link-drop at 2 ms"]);
}

#[test]
fn ftrace_shows_an_unplug_and_a_request_that_nobody_answers() {
    let line =
        |seconds, event| format!("kworker/7:1-164 [007] ..... {seconds}: {event}, data=[0x0]\n");
    let plug = |unplug| {
        format!(
            "tb_event: type=TB_CFG_PKG_EVENT, size=3, domain=0, route=0, port=1, unplug={unplug}"
        )
    };
    let read = |way| {
        format!("tb_{way}: type=TB_CFG_PKG_READ, size=3, domain=0, route=1, offset=0x0, len=1")
    };
    assert_eq!(
        faults(line("59.265381", plug("0x1")) + &line("62.265381", plug("0x0"))),
        PULLED_FOR_3_S
    );
    let answered = line("1.000000", read("tx"))
        + &line("1.000100", read("rx"))
        + &line("1.200000", read("tx"));
    assert_eq!(faults(&answered), [""; 0]);
    assert_eq!(
        faults(answered + &line("1.300000", read("tx"))),
        ["control-timeout (for 1100 ms) at 2 ms"]
    );
}

#[test]
fn a_log_with_no_fault_says_where_to_look() {
    for log in ["", "[    0.000000] Linux version 6.8.0\n[    1.000000] usb 1-1: new device\n"] {
        let error = import(log.as_bytes(), Options::default()).unwrap_err();
        assert!(error.to_string().contains("journalctl -k -b -1"), "{error}");
    }
}

#[test]
fn the_last_boot_with_a_failure_is_chosen_and_any_other_can_be() {
    let noise = "nvidia 0000:06:00.0:    [ 6] BadTLP";
    let log = format!(
        "{XID_31}\n-- Boot 5f2 --\n{}{}",
        dmesg(&[(900.0, XID_79)]),
        dmesg(&[(4.0, noise)])
    );
    assert_eq!(faults(&log), ["off-bus (cleared_by never) at 2 ms"]);
    assert!(imported(&log).to_toml(false).contains("boot 2 of 3; --boot can be 1, 2, 3"));
    let boot = |boot| import(log.as_bytes(), Options { boot: Some(boot), ..Options::default() });
    assert_eq!(boot(1).unwrap().scenario().faults[0].effect.kind().name, "mmu-fault");
    assert!(matches!(boot(4), Err(Error::NoSuchBoot { .. })));
}

#[test]
fn an_endless_line_and_a_storm_do_not_hide_the_failure_after_them() {
    let storm: String = (0..3_000)
        .map(|nth| dmesg(&[(f64::from(nth) * 100.0, "nvidia 0000:06:00.0:    [ 6] BadTLP")]))
        .collect();
    let rest = format!("\n{storm}{}", dmesg(&[(4e5, XID_79)]));
    let log = std::io::repeat(b'x').take(20 << 20).chain(rest.as_bytes());
    let import = import(log, Options::default()).unwrap();
    let faults = &import.scenario().faults;
    assert_eq!((faults.len(), faults[49].effect.kind().name), (50, "off-bus"));
    assert!(import.to_toml(false).contains("1000 repeated lines were past the limit"));
}

const MESSAGES: [&str; 14] = [
    ROUTER_GONE,
    LINK_DOWN,
    CARD_PRESENT,
    XID_79,
    XID_31,
    "PM: suspend entry (deep)",
    "PM: suspend exit",
    "nvidia 0000:06:00.0:    [ 7] BadDLLP",
    "nvidia 0000:06:00.0: BAR 1 [mem size 0xffffffffffffffff 64bit pref]: can't assign; no space",
    "NVRM: GPU 0000:09:00.0: RmInitAdapter failed!",
    "egpusim 0000:06:00.0: the link replayed 1e99% of 5 TLPs",
    "egpusim 0000:06:00.0: recovered",
    "index, temperature.gpu, fan.speed [%]",
    "0, 99999, 0 %",
];

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_jumble_of_damaged_lines_gives_an_error_or_a_scenario_that_reads_back(
        lines in prop::collection::vec((0u32..40_000, prop::sample::select(&MESSAGES[..]), 0usize..400, any::<u8>()), 0..30),
    ) {
        let mut seconds = 0.0;
        let mut log = Vec::new();
        for (millis, message, position, byte) in lines {
            seconds += f64::from(millis) / 1e3;
            let is_table = !message.contains(':');
            let mut line = if is_table { format!("{message}\n") } else { dmesg(&[(seconds, message)]) }.into_bytes();
            line.get_mut(position).into_iter().for_each(|slot| *slot = byte);
            log.extend(line);
        }
        prop_assert!(faults(log).len() <= 50);
    }
}
