//! For build scripts: exports the calls of a table that the crate does not implement.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Writes `unsupported.rs`. A call answers the status of the first prefix that fits its name.
pub fn write(table: &str, statuses: &[(&str, &str)]) {
    println!("cargo::rerun-if-changed=src");
    let mut words = BTreeSet::new();
    add_words(Path::new("src"), &mut words);
    let lines = table.lines().filter(|line| !line.starts_with('#'));
    let calls = lines.filter_map(|line| line.split_once(" call ")?.1.split(' ').next());
    // A mistake here is loud: a symbol is defined twice, or the test of the table misses it.
    let is_named = |name: &str| {
        let twin_of = |suffix| name.strip_suffix(suffix);
        words.contains(["_ptsz", "_ptds", "_64"].into_iter().find_map(twin_of).unwrap_or(name))
    };
    let mut missing = BTreeSet::from_iter(calls.filter(|name| !is_named(name)));
    let mut code = String::new();
    for (prefix, status) in statuses {
        let names = Vec::from_iter(missing.extract_if(.., |name| name.starts_with(prefix)));
        code += &format!("egpusim_ffi::unsupported! {{ {status}; {} }}", names.join(" "));
    }
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    fs::write(folder.join("unsupported.rs"), code).expect("OUT_DIR is writable");
}

/// Every word of the code under `path`, but for its comments.
fn add_words(path: &Path, words: &mut BTreeSet<String>) {
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        add_words(&entry.path(), words);
    }
    for line in fs::read_to_string(path).unwrap_or_default().lines() {
        let code = line.split("//").next().unwrap_or_default();
        words.extend(code.split(|c: char| !c.is_alphanumeric() && c != '_').map(String::from));
    }
}
