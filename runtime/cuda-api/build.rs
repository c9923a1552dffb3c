//! Turns the table of NVIDIA's interfaces into Rust, so that no constant is typed by hand and no
//! name is missing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs};

const TABLE: &str = "abi/nvidia.txt";

fn main() {
    println!("cargo::rerun-if-changed={TABLE}");
    println!("cargo::rerun-if-changed=src");
    let (mut calls, mut words) = (BTreeSet::new(), BTreeSet::new());
    add_words(Path::new("src"), &mut words);
    let table = fs::read_to_string(TABLE).expect("the table is checked in");
    let (mut code, mut since, mut constants) = (String::new(), String::new(), BTreeMap::new());
    for line in table.lines().filter(|line| !line.starts_with('#')) {
        match &Vec::from_iter(line.split(' '))[..] {
            [_, "call", name, ..] => _ = calls.insert(*name),
            [_, "const", pairs @ ..] => {
                constants.extend(pairs.iter().flat_map(|it| it.split_once('=')))
            }
            [_, "since", name, versions @ ..] => {
                since += &format!("({name:?}, &[{}]),", versions.join(","))
            }
            [release, "struct", "cudaDeviceProp", bytes, fields @ ..] => {
                let fields: String = fields.iter().flat_map(|it| field(it)).collect();
                code += &format!(
                    "pub const DEVICE_PROP_{release}: Struct = Struct {{ bytes: {bytes}, fields: &[{fields}] }};\n"
                );
            }
            _ => {}
        }
    }
    for (name, value) in constants {
        let kind = if value.parse::<u32>().is_ok() { "u32" } else { "i128" };
        code += &format!("pub const {name}: {kind} = {value};\n");
    }
    code += &format!("pub const SINCE: &[(&str, &[i32])] = &[{since}];\n");
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    fs::write(folder.join("nvidia.rs"), code).expect("OUT_DIR is writable");

    // A mistake here is loud: a symbol is defined twice, or the test of the table misses it.
    calls.retain(|name| !words.contains(name.trim_end_matches("_ptsz").trim_end_matches("_ptds")));
    let (nvml, cuda): (Vec<_>, Vec<_>) = calls.into_iter().partition(|it| it.starts_with("nvml"));
    let list = |status, names: Vec<&str>| {
        format!("egpusim_ffi::unsupported! {{ {status}::NotSupported; {} }}", names.join(" "))
    };
    let code = list("egpusim_cuda::Code", cuda) + &list("crate::nvml::Status", nvml);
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

/// A `Field`, from `NAME@OFFSET:TYPE`. One that is not of integers counts as a byte.
fn field(text: &str) -> Option<String> {
    let (name, rest) = text.split_once('@')?;
    let (offset, kind) = rest.split_once(':')?;
    let (kind, count) = kind.trim_end_matches(']').split_once('[').unwrap_or((kind, "1"));
    let bytes = kind.strip_prefix('i').unwrap_or("1");
    Some(format!("Field {{ name: {name:?}, offset: {offset}, bytes: {bytes}, count: {count} }},"))
}
