//! A driver in C, with nothing but a C compiler and the program.

use std::process::Command;

use crate::{Desk, assert_in_order, shipped};

fn build(desk: &Desk, source: &str, library: &str) {
    desk.write("egpusim_driver.h", desk.egpusim(&["driver-header"]).stdout);
    desk.write("registers.h", shipped("harness/examples/c_driver/registers.h"));
    desk.write("driver.c", source);
    let flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "driver.c", "-o", library];
    assert!(Command::new("cc").args(flags).current_dir(desk.path("")).status().unwrap().success());
}

#[test]
fn it_is_run_recorded_replayed_and_explored() {
    let (desk, source) = (Desk::new(), shipped("harness/examples/c_driver/driver.c"));
    build(&desk, &source, "good.so");
    let recorded = ["run", "--driver", "good.so", "bundled:conformance/hang", "--trace", "t.trace"];
    assert_eq!(desk.egpusim(&recorded).status, 0);
    assert_eq!(desk.egpusim(&["run", "--driver", "good.so", "t.trace"]).status, 0);
    assert_in_order(&desk.egpusim(&["replay", "t.trace"]).stdout, &["none;", "No divergence"]);

    build(&desk, &source.replace("SETTLING_TIME (100 *", "SETTLING_TIME (20 *"), "hasty.so");
    assert_eq!(desk.egpusim(&["run", "--driver", "hasty.so", "t.trace"]).status, 1);
    let explored = desk.egpusim(&["explore", "--driver", "hasty.so", "--runs", "2"]);
    let words = ["`too-soon`", "[at driver.c:", "egpusim run --driver hasty.so findings/"];
    assert_in_order(&explored.stdout, &words);
}

#[test]
fn what_is_no_driver_is_refused() {
    let desk = Desk::new();
    build(&desk, "int nothing;", "empty.so");
    for (library, words) in [("empty.so", "no EGPU_DRIVER"), ("driver.c", "cannot be loaded")] {
        desk.egpusim(&["run", "--driver", library, "bundled:conformance"]).assert_refused(&[words]);
    }
}

/// A driver that does nothing but this as it connects.
#[cfg(target_os = "linux")]
fn connecting_by(statement: &str) -> String {
    format!(
        "#include \"egpusim_driver.h\"
        void elsewhere(void);
        static void connect(void *state) {{ (void)state; {statement} }}
        static int round_trip(void *state, const uint8_t *in, uint8_t *out, size_t length) {{
            return state && in && out && length;
        }}
        EGPU_DRIVER(int, .connect = connect, .round_trip = round_trip, .disconnect = connect);"
    )
}

#[test]
#[cfg(target_os = "linux")]
fn a_mistake_that_would_end_the_process_is_reported() {
    let (desk, scenario) = (Desk::new(), "bundled:conformance/plain-copy");
    build(&desk, &connecting_by("elsewhere();"), "partial.so");
    desk.egpusim(&["run", "--driver", "partial.so", scenario]).assert_refused(&["elsewhere"]);
    build(&desk, &connecting_by("egpu_free(state);"), "freeing.so");
    let ran = desk.egpusim(&["run", "--driver", "freeing.so", scenario]);
    assert_in_order(&ran.stdout, &["`driver-bug`", "not from egpu_alloc"]);
}

#[test]
fn fuzzing_keeps_an_input_that_crashes_it_and_runs_that_again() {
    let (desk, source) = (Desk::new(), shipped("harness/examples/c_driver/driver.c"));
    let careful = "return *value == ~0u ? EGPU_UNEXPECTED_DISCONNECT : 0;";
    build(
        &desk,
        &source.replace(careful, "if (*value == ~0u) { __builtin_trap(); } return 0;"),
        "frail.so",
    );
    let ran = desk.egpusim(&["fuzz", "--driver", "frail.so", "--for", "120s", "--json"]);
    let crash = &ran.json()[0]["failures"][0];
    assert!(
        ran.status == 1 && crash["message"].as_str().unwrap().contains("ended by SIG"),
        "{crash}"
    );
    assert!(crash["bytes"].as_u64().unwrap() <= 61);
    assert_eq!(desk.path("tests/seeds/frail").read_dir().unwrap().count(), 1);
    assert_eq!(desk.egpusim(&["fuzz", "--driver", "frail.so", "--for", "0s"]).status, 1);

    build(&desk, &source, "frail.so");
    assert_eq!(desk.egpusim(&["fuzz", "--driver", "frail.so", "--for", "0s"]).status, 0);
    for (work, words) in [
        ("kind = 'copy', size = 64, repeat = 9000", "too long"),
        ("kind = 'burn'", "fails with no fuzzing"),
    ] {
        desk.write("unfit.toml", format!("workload = {{ {work} }}"));
        desk.egpusim(&["fuzz", "--driver", "frail.so", "--scenario", "unfit.toml"])
            .assert_refused(&[words]);
    }
    desk.egpusim(&["fuzz", "tunnel"]).assert_refused(&["tests/fuzz.rs"]);
    desk.egpusim(&["fuzz", "tunnel", "--scenario", "unfit.toml"]).assert_refused(&["--scenario"]);
}
