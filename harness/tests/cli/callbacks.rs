//! Stream callbacks come exactly once, with the error if there is one. Host functions do not run
//! after an error. The answers after a wild write are an H200's.
#![cfg(target_os = "linux")]

use std::process::Command;

use crate::programs::{compile, library};
use crate::{Desk, Ran, repository};

const PULL: &str = "[[fault]]\nkind = 'link-drop'\non = 'kernel store 2'\nfor = '800 ms'\n";
const UNDISTURBED: &str =
    "before 0\nfirst 0\nhost function\nsecond 0\nsynchronize 0\nlate 0\nqueued 0\n";

fn run(options: &[&str], act: &str) -> Ran {
    let (desk, source) = (Desk::new(), repository().join("harness/tests/programs/callbacks.c"));
    compile(Command::new("cc").arg(source).arg(library()).arg("-o").arg(desk.path("callbacks")));
    desk.write("pull.toml", PULL);
    desk.egpusim(&[&["exec"], options, &["--", "./callbacks", act]].concat())
}

fn failing_with(code: u32) -> String {
    format!("before 0\nfirst {code}\nsecond {code}\nsynchronize {code}\nqueued {code}\n")
}

#[test]
fn callbacks_behind_a_wild_write_are_told_of_it() {
    assert_eq!(run(&[], "sound").stdout, UNDISTURBED);
    assert_eq!(run(&[], "wild").stdout, failing_with(700));
}

#[test]
fn callbacks_are_told_of_a_pulled_cable_unless_recovery_hides_it() {
    assert_eq!(run(&["--scenario", "pull.toml"], "sound").stdout, failing_with(719));
    let hidden = run(&["--scenario", "pull.toml", "--recovery", "transparent"], "sound");
    assert_eq!(hidden.stdout, UNDISTURBED);
}

#[test]
fn a_callback_can_end_the_program() {
    let ran = run(&[], "exit");
    assert_eq!((ran.status, ran.stdout.as_str()), (7, "before 0\nfirst 700\n"));
}
