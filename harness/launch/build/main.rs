//! Links the small libraries that stand in front of the shared library, and a guest's programs.

mod cudabridge;
mod guest;
mod linker;
#[path = "../src/names.rs"]
mod names;
mod nvidia;

fn main() {
    let linker = linker::Linker::for_target();
    nvidia::make_fronts(&linker);
    cudabridge::make_front(&linker);
    guest::make_programs(&linker);
}
