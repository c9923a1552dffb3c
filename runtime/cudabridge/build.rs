//! Compiles the one function that stable Rust cannot define.

fn main() {
    println!("cargo::rerun-if-changed=src/log_format.c");
    cc::Build::new().file("src/log_format.c").compile("egpusim_log_format");
}
