//! Makes libcudabridge: a front with no code of its own.
//!
//! The one real library can bear no soname, for programs link with it under NVIDIA's names too.
//! On Linux the front is an ELF filter: the linker sees its empty functions, and the loader takes
//! each from the real library. On macOS it re-exports that library.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const HEADERS: &str = "../../runtime/cudabridge/include";

/// What runs if the real library that the loader finds lacks a function.
const MISSING: &str = r#"#include <stdio.h>
#include <stdlib.h>
static void missing(const char *name) {
    fprintf(stderr, "libcudabridge: the libegpusim_cuda_library.so that was loaded has no %s; "
                    "it is from another release, so check LD_LIBRARY_PATH\n", name);
    abort();
}
"#;

pub fn make_front() {
    println!("cargo::rerun-if-changed={HEADERS}");

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    let link = |source: &str, output: &str, options: &str| {
        fs::write(out.join("front.c"), source).expect("OUT_DIR is writable");
        let mut cc = Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
        cc.current_dir(&out).args(["-shared", "-fPIC", "front.c", "-o", output]);
        let status = cc.args(options.split(' ')).status();
        assert!(status.is_ok_and(|status| status.success()), "the C compiler cannot link {output}");
    };
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "macos") {
        let empty = "const char egpusim_front = 0;\n";
        link(empty, "real", "-Wl,-install_name,@loader_path/libegpusim_cuda_library.dylib");
        link(
            empty,
            "front",
            "-Wl,-install_name,@rpath/libcudabridge.1.dylib,-reexport_library,real",
        );
    } else {
        let mut names = BTreeSet::new();
        find_functions(Path::new(HEADERS), &mut names);
        let stub = |name| format!("void {name}(void) {{ missing(\"{name}\"); }}\n");
        let options = "-Wl,-soname,libcudabridge.so.1,-rpath,$ORIGIN \
                       -Wl,--filter=libegpusim_cuda_library.so";
        link(&(MISSING.to_owned() + &names.iter().map(stub).collect::<String>()), "front", options);
    }
}

/// Every name of ours that a bracket follows, in the headers under `path`.
fn find_functions(path: &Path, names: &mut BTreeSet<String>) {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.flatten().for_each(|entry| find_functions(&entry.path(), names));
    }
    let text = fs::read_to_string(path).expect("a header is text");
    let words = text.split_inclusive(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let is_ours = |name: &&str| ["cb", "egpu_", "cuda"].iter().any(|it| name.starts_with(it));
    names.extend(words.filter_map(|word| word.strip_suffix('(')).filter(is_ours).map(String::from));
}
