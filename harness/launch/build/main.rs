//! Links the small libraries that stand in front of the shared library.

mod cudabridge;
#[path = "../src/names.rs"]
mod names;
mod nvidia;

fn main() {
    nvidia::make_fronts();
    cudabridge::make_front();
}
