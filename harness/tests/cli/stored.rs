//! What users stored with earlier releases. Each folder of `tests/stored` was written by one.

use std::fs;

use crate::{Desk, assert_in_order, repository};

fn for_each_release(test: impl Fn(&Desk)) {
    let releases = Vec::from_iter(fs::read_dir(repository().join("harness/tests/stored")).unwrap());
    assert!(!releases.is_empty());
    for release in releases {
        let desk = Desk::new();
        for file in fs::read_dir(release.unwrap().path()).unwrap().map(Result::unwrap) {
            desk.write(file.file_name().to_str().unwrap(), fs::read(file.path()).unwrap());
        }
        test(&desk);
    }
}

fn set_figure(desk: &Desk, line: &str) {
    let text = fs::read_to_string(desk.path("pull.toml")).unwrap();
    desk.write("pull.toml", text.replace("[machine]", &format!("[machine]\n{line}")));
}

#[test]
fn a_scenario_passes_on_todays_host_and_on_one_like_its_own() {
    for_each_release(|desk| {
        assert_eq!(desk.egpusim(&["run", "pull.toml"]).status, 0);
        set_figure(desk, "host_interface = 0");
        assert_eq!(desk.egpusim(&["run", "pull.toml"]).status, 0);
    });
}

#[test]
fn a_trace_replays_every_way_and_exports() {
    for_each_release(|desk| {
        for part in ["both", "models", "driver"] {
            let ran = desk.egpusim(&["replay", "pull.trace", "--into", part]);
            assert_in_order(&ran.stdout, &["Recorded verdict: PASS, recovered", "No divergence"]);
        }
        assert_eq!(desk.egpusim(&["run", "pull.trace"]).status, 0);
        assert_eq!(desk.egpusim(&["run", "pull.trace", "--seed", "2"]).status, 2);
        for name in ["t.html", "t.pcapng", "t.pftrace"] {
            assert_eq!(desk.egpusim(&["trace", "export", "pull.trace", "-o", name]).status, 0);
        }
    });
}

#[test]
fn a_trace_still_notices_a_router_that_answers_otherwise() {
    for figure in ["enclosure_power = '700 W'", "tunnel_credits = 63", "lane_buffers = 61"] {
        for_each_release(|desk| {
            set_figure(desk, figure);
            let words = ["replay", "pull.trace", "--into", "models", "--scenario", "pull.toml"];
            let ran = desk.egpusim(&[&words[..], &["--json"]].concat());
            let parted_at = &ran.json()[0]["divergence"]["recorded"]["name"];
            assert_eq!(parted_at, "control-receive", "{figure}");
        });
    }
}

#[test]
fn a_campaign_merges_and_its_finding_still_fails() {
    for_each_release(|desk| {
        let merged =
            desk.egpusim(&["merge", "campaign.json", "--out", "all", "--json"]).json().remove(0);
        assert_eq!((&merged["runs"], &merged["gaps"]), (&20.into(), &serde_json::json!([])));
        let rerun =
            desk.egpusim(&["run", merged["findings"][0]["file"].as_str().unwrap(), "--json"]);
        assert_eq!(rerun.json()[0]["violations"][0], "integrity");
    });
}

#[test]
fn settings_are_read() {
    for_each_release(|desk| {
        let settings = egpusim_admin::Settings::load(&desk.path("")).unwrap();
        assert_eq!((settings.data_integrity, settings.thermal_limit), (Some(false), Some(80)));
    });
}
