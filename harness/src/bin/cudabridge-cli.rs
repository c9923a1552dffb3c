//! The driver's command-line tool.

fn main() -> std::process::ExitCode {
    egpusim_bridge_cli::main()
}
