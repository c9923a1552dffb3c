//! Runs each file under `scenarios/` as a test of its own.

use std::path::Path;

use libtest_mimic::{Arguments, Failed, Trial};
use walkdir::WalkDir;

fn main() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scenarios");
    let files = WalkDir::new(&folder).sort_by_file_name().into_iter();
    let paths = files.map(|entry| entry.expect("the folder can be read").into_path());
    let scenarios = paths.filter(|path| path.extension().is_some_and(|it| it == "toml"));
    let trials = scenarios.map(|path| {
        let name = path.strip_prefix(&folder).unwrap().with_extension("");
        Trial::test(name.display().to_string(), move || passes(&path))
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}

fn passes(path: &Path) -> Result<(), Failed> {
    let report = egpusim::Scenario::load(path)?.run();
    if report.passed() { Ok(()) } else { Err(report.into()) }
}
