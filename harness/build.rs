//! The program carries the scenarios, so a new or removed one must rebuild it.

fn main() {
    println!("cargo::rerun-if-changed=../scenarios");
}
