//! Turns the table of NVIDIA's interfaces into Rust, so that no constant is typed by hand and no
//! name is missing.

#[path = "abi/stubs.rs"]
mod stubs;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{env, fs};

const TABLE: &str = include_str!("abi/nvidia.txt");
const STATUSES: [(&str, &str); 2] =
    [("nvml", "crate::nvml::Status::NotSupported"), ("", "egpusim_cuda::Code::NotSupported")];

fn main() {
    stubs::write(TABLE, &STATUSES);
    let (mut code, mut since, mut constants) = (String::new(), String::new(), BTreeMap::new());
    for line in TABLE.lines().filter(|line| !line.starts_with('#')) {
        match &Vec::from_iter(line.split(' '))[..] {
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
}

/// A `Field`, from `NAME@OFFSET:TYPE`. One that is not of integers counts as a byte.
fn field(text: &str) -> Option<String> {
    let (name, rest) = text.split_once('@')?;
    let (offset, kind) = rest.split_once(':')?;
    let (kind, count) = kind.trim_end_matches(']').split_once('[').unwrap_or((kind, "1"));
    let bytes = kind.strip_prefix('i').unwrap_or("1");
    Some(format!("Field {{ name: {name:?}, offset: {offset}, bytes: {bytes}, count: {count} }},"))
}
