//! `egpusim nvcc` as one executable, for CMake and other builds that want a compiler's path.

use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    eprintln!("error: {}", egpusim_launch::nvcc::exec(&arguments));
    ExitCode::from(2)
}
