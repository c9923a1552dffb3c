//! An argument is used, or the call is refused.
#![cfg(target_os = "linux")]

use std::process::Command;

use crate::programs::{compile, library};
use crate::{Desk, repository};

#[test]
fn arguments_that_are_easy_to_drop_take_effect_or_are_refused() {
    let (desk, source) = (Desk::new(), repository().join("harness/tests/programs/arguments.c"));
    let mut cc = Command::new("cc");
    cc.args(["-std=gnu11", "-D_GNU_SOURCE", "-Wl,--no-as-needed"]).arg(source).arg(library());
    compile(cc.args(["-ldl", "-o"]).arg(desk.path("arguments")));
    let ran = desk.egpusim(&["exec", "--gpus", "2", "--gpu", "h100", "--", "./arguments"]);
    assert_eq!(ran.stdout, "41 checks\n", "{}", ran.stderr);
}
