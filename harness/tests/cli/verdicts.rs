//! A PASS is earned: the work ran, the faults landed on it, and nothing broke a rule.

use serde_json::{Value, json};

use crate::{Desk, QUICK, Ran, assert_in_order};

fn run(scenario: &str) -> Ran {
    Desk::new().write("s.toml", scenario).egpusim(&["run", "s.toml"])
}

fn judged(scenario: &str) -> Value {
    Desk::new().write("s.toml", scenario).egpusim(&["run", "s.toml", "--json"]).json().remove(0)
}

#[track_caller]
fn assert_fails(scenario: &str, words: &[&str]) {
    let ran = run(scenario);
    assert_eq!(ran.status, 1, "{}{}", ran.stdout, ran.stderr);
    assert_in_order(&ran.stdout, words);
}

#[track_caller]
fn assert_passes(scenario: &str) {
    let ran = run(scenario);
    assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
}

#[test]
fn work_that_never_ran_fails_unless_the_scenario_expects_that() {
    let barred = format!("[machine]\nsecurity = 'nopcie'\n{QUICK}");
    assert_fails(&barred, &["with no fault, the outcome is refused (auth-failed)"]);
    assert_passes(&format!("{barred}[expect]\noutcome = 'refused'"));
    assert_passes(&format!("{barred}[expect]\nerror = 'auth-failed'"));
}

#[test]
fn one_gpus_loss_does_not_hide_anothers_unfinished_work() {
    let scenario = format!(
        "machine.gpus = 2
        fault = [{{ kind = 'link-drop', on = 'upload' }}, {{ kind = 'vram-pressure', on = 'power-on', gpu = 1 }}]
        {QUICK}[expect]\n"
    );
    assert_fails(
        &format!("{scenario}outcome = 'disconnected'"),
        &["GPU 1: the workload could not finish"],
    );
    assert_passes(&format!("{scenario}outcome = 'failed'"));
}

#[test]
fn within_needs_a_fault_to_count_from() {
    assert_fails(&format!("{QUICK}[expect]\nwithin = '1 s'"), &["within 1 s", "none fired"]);
}

#[test]
fn a_finding_that_is_expected_must_be_made_and_spelt_right() {
    assert_fails(&format!("{QUICK}[expect]\nfindings = ['not-mapped']"), &["there was none"]);
    run(&format!("{QUICK}[expect]\nfindings = ['not-maped']")).assert_refused(&["`not-mapped`?"]);
}

#[test]
fn every_repeat_is_compared() {
    for memory in ["pinned", "pageable"] {
        let result = judged(&format!(
            "policy.enable_data_integrity = false
            fault = [{{ kind = 'silent-corruption', on = 'upload 1' }}]
            {QUICK}direction = 'upload'\nrepeat = 3\nmemory = '{memory}'"
        ));
        assert_eq!(
            (&result["passed"], &result["violations"]),
            (&json!(false), &json!(["integrity"]))
        );
    }
}

#[test]
fn every_piece_of_a_long_vector_is_compared() {
    let scenario = "policy.enable_data_integrity = false
        workload = { kind = 'vector-add', size = '17 MiB' }";
    assert_passes(scenario);
    let corrupted =
        format!("{scenario}\nfault = [{{ kind = 'silent-corruption', on = 'download 2' }}]");
    assert_fails(&corrupted, &["the sum from byte 16777216 on is wrong"]);
}

#[test]
fn the_right_result_is_claimed_only_after_a_comparison() {
    assert_in_order(&run(QUICK).stdout, &["finishes with the right result"]);
    let idle = run("workload = { kind = 'idle', duration = '1 ms' }");
    assert!(idle.status == 0 && !idle.stdout.contains("right result"), "{}", idle.stdout);

    let desk = Desk::new();
    desk.write("k.ptx", ".version 7.5\n.target sm_75\n.address_size 64\n.entry k() { ret; }");
    let ran =
        desk.write("s.toml", "workload = { kind = 'ptx', file = 'k.ptx' }").egpusim(&["run", "."]);
    assert_in_order(&ran.stdout, &["nothing to compare", "Note: no result was checked", "PASS"]);
}

#[test]
fn a_fault_that_misses_the_workload_is_noted() {
    let result =
        judged(&format!("fault = [{{ kind = 'link-drop', at = '1 s', for = '1 ms' }}]\n{QUICK}"));
    assert_eq!(result["notes"], json!(["the link-drop fault came after the workload had ended"]));
}

#[test]
fn healthy_work_takes_as_long_as_it_needs() {
    let slow = "machine.launch_latency = '1 s'\npolicy.heartbeat_interval_ms = 60000
        workload = { kind = 'vector-add', size = 4, repeat = 4200 }";
    let result = judged(slow);
    assert!(
        result["passed"] == true && result["simulated_seconds"].as_f64() > Some(4200.0),
        "{result}"
    );
    assert_passes(
        "policy.heartbeat_interval_ms = 3600000
        workload = { kind = 'vector-add', size = 4 }
        fault = [{ kind = 'gpu-hang', on = 'launch' }]",
    );
}

#[test]
fn a_driver_that_never_comes_to_rest_has_not_recovered() {
    let result = judged(
        "machine.link_latency = '99 us'
        policy = { heartbeat_timeout_ms = 1, heartbeat_interval_ms = 60000 }
        workload = { kind = 'idle', duration = '1 ms' }",
    );
    assert_eq!(
        (&result["outcome"], &result["violations"]),
        (&json!("failed"), &json!(["convergence"]))
    );
}

#[test]
fn a_figure_may_be_at_either_end_of_its_range() {
    for figure in egpusim_machine::MachineConfig::default().parameters() {
        for end in [*figure.range.start(), *figure.range.end()] {
            let value = match figure.unit {
                egpusim_machine::Unit::Seconds => format!("{} ps", (end * 1e12).round()),
                _ => end.to_string(),
            };
            let set = egpusim_scenario::set_machine(
                &mut Default::default(),
                &format!("{}={value}", figure.key),
            );
            assert_eq!(set, Ok(()), "{} = {value}", figure.key);
        }
    }
}

#[test]
fn thousands_of_faults_all_fire() {
    let timed = (1..=2000).map(|nth| format!("{{ kind = 'crc-error', at = '{nth} ms' }}"));
    let counted = (1..=200).map(|nth| format!("{{ kind = 'crc-error', on = 'upload {nth}' }}"));
    let faults = Vec::from_iter(timed.chain(counted)).join(",\n");
    let result = judged(&format!(
        "policy.heartbeat_interval_ms = 20\nfault = [{faults}]\n{QUICK}repeat = 200"
    ));
    assert_eq!(result["counters"]["faults_fired"], 2200, "{}", result["problems"][0]);
}

#[test]
fn a_merge_names_the_shards_that_are_missing_or_unfinished() {
    let desk = Desk::new();
    for part in ["1", "3"] {
        desk.egpusim(&["explore", "--runs", "4", "--shard", &format!("{part}/4"), "--out", part]);
    }
    let campaign = std::fs::read_to_string(desk.path("3/campaign.json")).unwrap();
    desk.write(
        "3/campaign.json",
        campaign.replace(r#""unfinished": false"#, r#""unfinished": true"#),
    );
    let ran = desk.egpusim(&["merge", "1", "3"]);
    assert_eq!(ran.status, 1);
    assert_in_order(&ran.stdout, &["shard 3/4 of seed 1 did not finish", "missing: 2/4, 4/4"]);
    assert!(!ran.stdout.contains("No run failed"));
    desk.egpusim(&["explore", "--runs", "8", "--shard", "2/4", "--out", "2"]);
    desk.egpusim(&["merge", "1", "2"]).assert_refused(&["different options"]);
    desk.egpusim(&["explore", "--for", "0", "--shard", "4/4"])
        .assert_refused(&["before its first run"]);
    desk.egpusim(&["merge", "1", "3", "--out", "1"]).assert_refused(&["its own input"]);
}

#[test]
fn a_replay_gives_the_recorded_verdict_and_names_its_driver() {
    let desk = Desk::new();
    desk.write("s.toml", format!("{QUICK}[expect]\noutcome = 'recovered'"));
    desk.egpusim(&["run", "s.toml", "--trace", "t"]);
    let ran = desk.egpusim(&["replay", "t"]);
    let words = [
        "Driver: egpusim's own",
        "Recorded verdict: FAIL",
        "expected the outcome",
        "No divergence",
    ];
    assert_in_order(&ran.stdout, &words);
    let result = desk.egpusim(&["replay", "t", "--into", "models", "--json"]).json().remove(0);
    assert_eq!(result["verdict"]["passed"], false);
    assert_in_order(result["driver"].as_str().unwrap(), &["none"]);
}

#[cfg(target_os = "linux")]
mod of_programs {
    use proptest::prelude::*;
    use proptest::sample::{select, subsequence};
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::programs::STEPS;

    fn exec(desk: &Desk, options: &str, steps: &str) -> Ran {
        let words = ["exec"].into_iter().chain(options.split_whitespace()).chain(["--", &**STEPS]);
        desk.egpusim(&Vec::from_iter(words.chain(steps.split_whitespace())))
    }

    fn command(steps: &str, rest: &str) -> String {
        format!("workload = {{ kind = 'command', command = '{} {steps}' }}\n{rest}", *STEPS)
    }

    #[track_caller]
    fn assert_exec(options: &str, steps: &str, status: i32, words: &[&str]) {
        let ran = exec(&Desk::new(), options, steps);
        assert_eq!(ran.status, status, "{}{}", ran.stdout, ran.stderr);
        assert_in_order(&(ran.stdout + &ran.stderr), words);
    }

    #[test]
    fn a_crash_fails_a_scenario_that_does_not_expect_it() {
        let crashing = |expect| command("allocate crash wait", expect);
        assert_fails(&crashing(""), &["Outcome: failed", "a kernel crashed", "add"]);
        assert_passes(&crashing("expect.outcome = 'failed'"));
        assert_passes(&crashing(
            "expect = { outcome = 'unaffected', findings = ['kernel-crash'] }",
        ));
    }

    #[test]
    fn plain_exec_keeps_the_status_only_after_a_crash_that_the_program_was_told_of() {
        assert_exec("--quiet", "allocate crash wait", 0, &["a kernel crashed"]);
        assert_exec("", "allocate add wait crash nap", 1, &["a kernel crashed"]);
        assert_exec("", "allocate add wait crash nap vanish", 1, &["a kernel crashed"]);
    }

    #[test]
    fn a_kernel_that_the_simulator_refuses_fails_the_run() {
        assert_exec("", "allocate add nest wait", 1, &["the simulator refused a kernel"]);
    }

    #[test]
    fn a_program_whose_only_kernel_never_ran_fails() {
        for ending in ["", "vanish"] {
            assert_exec("", &format!("allocate add {ending}"), 1, &["kernels never ran"]);
        }
    }

    #[test]
    fn a_harmless_fault_is_no_excuse_for_a_kernel_that_never_ran_but_an_expectation_is() {
        let noise = "fault = [{ kind = 'crc-error', at = 0 }]";
        assert_fails(&command("allocate add", noise), &["kernels never ran"]);
        assert_passes(&command("allocate add", "expect.outcome = 'failed'"));
    }

    #[test]
    fn loading_a_module_is_no_work() {
        assert_exec("--require-gpu", "look load wait", 1, &["no GPU work ran"]);
    }

    #[test]
    fn a_crash_reported_on_one_gpu_does_not_excuse_anothers() {
        let steps = "gpu1 allocate add wait crash nap gpu0 allocate crash wait";
        assert_exec("--gpus 2", steps, 1, &["a kernel crashed"]);
    }

    #[test]
    fn a_lost_gpu_leaves_a_result_unchecked_only_if_the_program_used_it() {
        let rest = "machine.gpus = 2\nfault = [{ kind = 'link-drop', at = 0, gpu = 1 }]";
        let is_noted = |steps| {
            let ran = run(&command(steps, rest));
            assert_eq!(ran.status, 0, "{}", ran.stdout);
            ran.stdout.contains("nothing checked that its result is still right")
        };
        assert!(!is_noted("allocate add check"));
        assert!(is_noted("allocate add check gpu1 allocate"));
    }

    #[test]
    fn an_expected_crash_may_be_any_processs() {
        let steps = format!("allocate add check; {} allocate crash wait", *STEPS);
        assert_passes(&command(&steps, "expect.findings = ['kernel-crash']"));
        assert_passes(&command(&steps, "expect.outcome = 'failed'"));
    }

    #[test]
    fn a_process_in_the_background_is_judged_when_it_ends() {
        let steps = "allocate add wait pid nap crash wait >said 2>&1 & until [ -s said ]; do sleep 0.01; done";
        assert_fails(&command(steps, ""), &["a kernel crashed"]);
    }

    #[test]
    fn a_program_on_a_machine_that_is_up_is_judged_too() {
        let desk = Desk::new();
        let egpusim =
            |words: &[&str]| desk.run(desk.command(words).env("EGPUSIM_HOME", desk.path("home")));
        let attach = |steps: &str| {
            let ran = egpusim(
                &[&["exec", "--attach", &**STEPS], &*Vec::from_iter(steps.split(' '))].concat(),
            );
            (ran.status, ran.stderr.contains("a kernel crashed"))
        };
        egpusim(&["up"]);
        let results = [
            "allocate add check",
            "allocate crash wait",
            "allocate add wait crash nap",
            "allocate nest",
        ]
        .map(attach);
        egpusim(&["down"]);
        assert_eq!(results, [(0, false), (0, true), (1, true), (1, false)]);
    }

    #[test]
    fn a_fault_that_lands_after_the_exit_fails_and_says_how_to_aim() {
        let late = "fault = [{ kind = 'link-drop', at = '50 ms', for = '800 ms' }]";
        let words = ["only after the program had exited", "Its work ended", "`on`"];
        assert_fails(&command("allocate add check", late), &words);
        let unused = "fault = [{ kind = 'silent-corruption', on = 'kernel add' }]";
        assert_fails(&command("share add check", unused), &words);
    }

    #[test]
    fn options_apply_before_the_faults_are_held_against_the_machine() {
        let desk = Desk::new();
        desk.write("s.toml", "fault = [{ kind = 'lane-loss', at = 0, gpu = 1 }]");
        assert_eq!(exec(&desk, "--scenario s.toml --gpus 2", "allocate add check").status, 0);
        exec(&desk, "--scenario s.toml", "look").assert_refused(&["s.toml:1", "gpus = 1"]);
    }

    #[test]
    fn a_sweep_fails_a_trial_that_exits_0_with_another_result() {
        let careless = ["FAIL launch 1", "line 2 is `0`, not `1`"];
        assert_exec("--sweep launch", "pid allocate add wait print", 1, &careless);
        assert_exec("--sweep launch", "pid allocate add check print", 0, &["exited with 3"]);
        let unharmed = ["PASS launch 1", "the usual output"];
        assert_exec(
            "--sweep launch --recovery transparent",
            "pid allocate start add stop time print",
            0,
            &unharmed,
        );
    }

    #[test]
    fn expected_output_is_found_however_much_comes_before_it() {
        let steps = "allocate add check; head -c 257M /dev/zero; echo END";
        assert_passes(&command(steps, "expect.output = 'END'"));
    }

    #[test]
    fn a_trace_holds_the_cpus_writes_to_managed_memory() {
        let desk = Desk::new();
        assert_eq!(
            exec(&desk, "--trace t", "share set add check set add check print").stdout,
            "42\n"
        );
        let ran = desk.egpusim(&["replay", "t"]);
        assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
    }

    #[test]
    fn a_trace_and_a_report_have_the_verdict_on_the_program_too() {
        let desk = Desk::new();
        assert_eq!(exec(&desk, "--trace t --report r.html", "allocate add check fail").status, 4);
        assert_in_order(
            &desk.egpusim(&["replay", "t"]).stdout,
            &["FAIL", "exited with 4", "No divergence"],
        );
        let page = std::fs::read_to_string(desk.path("r.html")).unwrap();
        assert_in_order(&page, &[r#""passed":false"#, "exited with 4"]);
    }

    proptest! {
        #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        /// The oracle reads the steps, and knows nothing of how the verdict is reached.
        #[test]
        fn no_broken_program_passes(
            steps in subsequence(vec!["allocate", "add", "crash", "nest", "wait", "fail"], 0..=6),
            fault in select(vec!["", "on = 'launch'", "at = '40 ms'"]),
            link in select(vec!["tb3", "tb5", "oculink"]),
        ) {
            let faults = if fault.is_empty() { String::new() } else { format!("{{ kind = 'crc-error', {fault} }}") };
            let rest = format!("machine.link = '{link}'\nfault = [{faults}]\nexpect.output = 'process'");
            let result = judged(&command(&format!("pid look {}", steps.join(" ")), &rest));
            let is_sound = ["allocate add wait", "allocate wait"].contains(&&*steps.join(" "));
            let lands = fault.is_empty() || (fault.starts_with("on") && steps.contains(&"add"));
            prop_assert_eq!(result["passed"] == true, is_sound && lands, "{}", result);
        }
    }
}
