//! Makes libcudabridge: a front with no code of its own.
//!
//! The one real library can bear no soname, for programs link with it under NVIDIA's names too.
//! On Linux the front is an ELF filter: the linker sees its empty functions, and the loader takes
//! each from the real library. On macOS it re-exports that library.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

use crate::linker::Linker;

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

pub fn make_front(linker: &Linker) {
    println!("cargo::rerun-if-changed={HEADERS}");

    let link = |source: &str, output: &str, options: &str| {
        linker.link(source, output, &Vec::from_iter(options.split(' ')));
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
        for entry in entries.flatten() {
            find_functions(&entry.path(), names);
        }
        return;
    }
    let text = fs::read_to_string(path).expect("a header is text");
    let words = text.split_inclusive(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let is_ours = |name: &&str| ["cb", "egpu_", "cuda"].iter().any(|it| name.starts_with(it));
    names.extend(words.filter_map(|word| word.strip_suffix('(')).filter(is_ours).map(String::from));
}
