//! Notes the time of the build. The program carries the scenarios, so a new one must rebuild it.

use std::env;
use std::time::UNIX_EPOCH;

fn main() {
    println!("cargo::rerun-if-changed=../scenarios");
    println!("cargo::rerun-if-changed=src/bin");
    println!("cargo::rerun-if-env-changed=SOURCE_DATE_EPOCH");
    let now = || UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_string();
    let built_at = env::var("SOURCE_DATE_EPOCH").unwrap_or_else(|_| now());
    println!("cargo::rustc-env=BUILT_AT={built_at}");
}
