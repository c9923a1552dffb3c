//! Gives the library the name that programs linked with `-lcuda` ask for.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // It has threads and exit handlers, so `dlclose` must leave it loaded.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1,-z,nodelete");
    }
}
