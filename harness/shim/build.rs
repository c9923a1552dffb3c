//! Keeps the library loaded after `dlclose`, since it has threads and exit handlers, and has the
//! loader search CUDA 12's forms first where it finds them. The launcher's build script makes those.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete,--auxiliary=libegpusim_cuda12.so");
    }
}
