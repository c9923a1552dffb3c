//! Makes the files that bear NVIDIA's library names: libraries with no code that depend on ours.
//!
//! A program asks the loader for each function at a symbol version such as `libcudart.so.13`,
//! and is warned unless the file of that name declares it. Rust's own linking declares none.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use crate::names;

const OURS: &str = "libegpusim_cuda_library.so";

pub fn make_fronts() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    let is_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux");
    let write =
        |name: &str, text: &str| fs::write(out.join(name), text).expect("OUT_DIR is writable");
    let link = |name: &str, options: &[&str]| {
        if !is_linux {
            return write(name, "");
        }
        let status = Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()))
            .current_dir(&out)
            .args(["-shared", "-nostdlib", "front.c", "-o", name, &format!("-Wl,-soname,{name}")])
            .args(options)
            .status();
        assert!(status.is_ok_and(|status| status.success()), "the C compiler cannot link {name}");
    };
    write("front.c", "const char egpusim_front = 0;\n");
    link(OURS, &[]);
    let depend = "-Wl,--no-as-needed,-rpath,$ORIGIN";
    let mut fronts = String::new();
    for (library, versions) in names::LIBRARIES {
        for name in BTreeSet::from(versions).iter().map(|version| format!("{library}.{version}")) {
            // A version's name cannot have a hyphen, and NVML's functions have no version.
            let version = name.replace('-', "_");
            write("versions", &format!("{version} {{ global: egpusim_front; }};\n"));
            link(&name, &["-Wl,--version-script=versions", depend, OURS]);
            fronts += &format!("({name:?}, include_bytes!({name:?})),");
        }
    }
    write("fronts.rs", &format!("&[{fronts}]"));
}
