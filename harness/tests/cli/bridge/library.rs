//! The C library, from programs built as its users build them.

use std::collections::BTreeSet;
use std::fs;

use egpusim_ffi::{EntryPoint, Library};

use super::{CASES, SDK, User, build};
use crate::{assert_in_order, shipped};

macro_rules! cases {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            User::new().run(&*CASES, stringify!($name)).assert_status(0);
        }
    )*};
}

cases! {
    the_structs_have_the_sizes_of_the_interface
    calls_need_an_initialised_runtime_and_their_pointers
    every_interface_shows_the_same_device
    freed_memory_comes_back_zeroed_and_is_freed_only_once
    zeroed_memory_costs_the_host_nothing_until_it_is_written
    at_most_4096_allocations_live_until_shutdown_frees_them
    a_copy_finds_its_own_direction_and_refuses_a_bad_range
    a_loaded_kernel_runs_and_events_time_it
    a_pulled_cable_calls_back_and_loses_only_what_the_gpu_held
    the_runtime_follows_the_safety_manager
    the_cuda_names_give_todays_error_numbers
    each_step_is_an_event_and_a_callback_may_call_back_in
    the_checks_need_no_connection
    heat_disconnects_a_sleeping_program_only_while_it_monitors
    a_hang_is_recovered_after_the_heartbeat_timeout
    a_safe_disconnect_waits_for_work_only_as_long_as_the_policy_says
    the_integrity_switch_decides_whether_corruption_is_caught
    a_degraded_link_returns_to_connected_by_itself
    recovery_fails_with_no_device
    the_drivers_entries_reach_a_callback_outside_the_machine
    an_array_describes_itself_and_comes_back
    arithmetic_on_arrays_runs_as_kernels
    arrays_give_their_memory_back_and_are_lost_with_the_gpu
}

impl User {
    /// The names and the contents of the files in a folder, by name.
    fn files(&self, folder: &str) -> Vec<(String, String)> {
        let read = |file: fs::DirEntry| {
            (file.file_name().display().to_string(), fs::read_to_string(file.path()).unwrap())
        };
        let mut files: Vec<_> =
            fs::read_dir(self.0.path(folder)).unwrap().flatten().map(read).collect();
        files.sort();
        files
    }
}

#[test]
fn a_policy_does_not_outlast_its_program_on_a_shared_machine() {
    let user = User::connected();
    user.run(&*CASES, "leave_integrity_off").assert_status(0);
    user.run(&*CASES, "survive_corruption").assert_status(0);
}

#[test]
fn a_coloured_warning_is_printed_once_and_the_file_is_plain() {
    let user = User::new();
    let console = user.run(&*CASES, "write_a_coloured_log").assert_status(0).stderr;
    assert_eq!(console.lines().count(), 1, "{console}");
    assert_in_order(
        &console,
        &["\x1b[33mWARN  [EGPU   ] too hot (log.c:", " write_a_coloured_log)\x1b[0m"],
    );
    let [(name, text)] = &user.files("own")[..] else { panic!("not one file") };
    assert_eq!(name.replace(|it: char| it.is_ascii_digit(), "0"), "cudabridge_00000000_000000.log");
    let shape = text.replace(|it: char| it.is_ascii_digit(), "0");
    assert_in_order(
        &shape,
        &[
            "=== CudaBridge Log Started at 0000-00-00 00:00:00 ===\n",
            "0000-00-00 00:00:00.000 TRACE [USB0   ] 0 lanes at 00.0 (log.c:",
            "\n0000-00-00 00:00:00.000 WARN  [EGPU   ] too hot",
            "\n=== CudaBridge Log Ended ===\n",
        ],
    );
}

#[test]
fn a_file_with_a_new_name_counts_towards_the_limit() {
    let user = User::new();
    user.run(&*CASES, "rotate_across_a_second").assert_status(0);
    let names: Vec<_> = user.files("own").into_iter().map(|(name, _)| name).collect();
    let mut suffixes: Vec<_> = names.iter().map(|name| name.split_once('.').unwrap().1).collect();
    suffixes.sort();
    assert_eq!(suffixes, ["log", "log.0", "log.1"]);
}

#[test]
fn the_headers_are_valid_in_cpp_and_map_cuda_names() {
    let source = ["harness/tests/programs/bridge/compatible.cpp".into()];
    User::new().run(build("c++ -pedantic", &source, "compatible"), "").assert_status(0);
}

#[test]
fn the_examples_are_strict_c_and_run() {
    for (name, words) in
        [("vector_add", ["RTX 4090", " 0 wrong"]), ("safety", ["state 5", "state 9"])]
    {
        let program = build(
            "cc -std=c99 -pedantic",
            &[format!("runtime/cudabridge/examples/{name}.c")],
            name,
        );
        assert_in_order(&User::new().run(program, "").assert_status(0).stdout, &words);
    }
}

/// libcudabridge gets its names from the headers, so they must be those of the entry points.
#[test]
fn the_headers_declare_just_the_functions_that_are_exported() {
    let headers = [
        "cudabridge.h",
        "cuda/cuda_runtime.h",
        "cudabridge/egpu_safety.h",
        "cudabridge/cb_log.h",
        "cudabridge/cudabridge_python.h",
    ];
    let texts = headers.map(|header| {
        let text = shipped(&format!("runtime/cudabridge/include/{header}"));
        assert_eq!(text, fs::read_to_string(SDK.join("include").join(header)).unwrap());
        text
    });
    let lines = texts.iter().flat_map(|text| text.lines());
    let declarations =
        lines.filter(|it| it.starts_with(char::is_alphabetic) && !it.starts_with("typedef"));
    let names = declarations.filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next());
    let mut declared = BTreeSet::from_iter(names);

    // The one that takes `...` is written in C, on two entry points of its own.
    assert!(declared.remove("cb_log_write"));
    declared.extend(["egpu_log_wants", "egpu_log_take"]);
    let is_ours =
        |it: &&EntryPoint| it.library == Library::CudaBridge || declared.contains(it.name);
    let entries = EntryPoint::all().filter(|it| it.supported).filter(is_ours);
    assert_eq!(declared, entries.map(|it| it.name).collect());
}
