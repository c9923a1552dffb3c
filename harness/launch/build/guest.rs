//! The programs of a Linux guest, which runs only on x86-64 Linux.

use std::env;

use crate::linker::Linker;

const FREESTANDING: [&str; 7] =
    ["-O2", "-s", "-static", "-nostdlib", "-ffreestanding", "-fno-stack-protector", "-fno-pie"];

pub fn make_programs(linker: &Linker) {
    let variable = |name| env::var(name).expect("Cargo sets it");
    let has_guests = variable("TARGET").starts_with("x86_64-unknown-linux");
    println!("cargo::rerun-if-changed=guest");
    for name in ["copy", "foreground", "uevents"] {
        if has_guests {
            let source = format!("{}/guest/{name}.c", variable("CARGO_MANIFEST_DIR"));
            linker.compile(&source, name, &FREESTANDING);
        } else {
            linker.write(name, "");
        }
    }
}
