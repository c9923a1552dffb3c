//! Compiles the one function that stable Rust cannot define.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=src/log_format.c");
    let mut build = cc::Build::new();
    build.file("src/log_format.c");
    if env::var_os("TARGET") == env::var_os("HOST") {
        build.compile("egpusim_log_format");
    } else if build.cargo_warnings(false).try_compile("egpusim_log_format").is_err() {
        // `cargo check` links nothing. A real build stops at this name.
        println!("cargo::rustc-link-lib=egpusim_needs_a_c_compiler_for_the_target");
    }
}
