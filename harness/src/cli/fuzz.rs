//! `egpusim fuzz`.

use std::env;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use egpusim_fuzz::{Options, Summary, machine};
use egpusim_scenario::{Scenario, parse_time};
use egpusim_sim::Span;
use serde_json::Value;

use super::{FAILED, Result, bundled, driver, print};

/// What a driver in C does while it is lied to, unless a scenario is named.
const WORK: &str = "workload = { kind = 'copy', size = '4 KiB', repeat = 2 }";

/// Counters on every edge, which LLVM adds on stable Rust too.
const COVERAGE: [&str; 4] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Coverflow-checks=on",
];

/// Cargo also builds a package's programs, which lack the engine that the counters register with.
const LENIENT_LINKER: &str = if cfg!(target_os = "macos") {
    "-Clink-arg=-Wl,-undefined,dynamic_lookup"
} else {
    "-Clink-arg=-Wl,--unresolved-symbols=ignore-in-object-files"
};

#[derive(clap::Args)]
pub struct Args {
    /// A test in this package's or workspace's tests/fuzz.rs, such as tunnel
    #[arg(required_unless_present = "driver", conflicts_with = "driver")]
    target: Option<String>,
    /// Stop after this much wall time [default: at the first failure, or at Ctrl-C]
    #[arg(long = "for", value_name = "TIME", value_parser = parse_time)]
    wall_time: Option<Span>,
    /// How many inputs run at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Seeds the mutations
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Go on after a failure, and keep one input for each way of failing
    #[arg(long)]
    keep_going: bool,
    /// Boot a machine for each input, and never copy a snapshot
    #[arg(long)]
    no_fork: bool,
    /// Where inputs that reach something new are kept for the next time [default: target/fuzz/corpus/TARGET]
    #[arg(long, value_name = "DIR")]
    corpus: Option<PathBuf>,
    #[command(flatten)]
    driver: driver::Choice,
    /// With --driver: the machine and the workload [default: a small copy over Thunderbolt 4]
    #[arg(long, value_name = "FILE", requires = "driver", conflicts_with = "target")]
    scenario: Option<PathBuf>,
    /// Print one JSON object, and nothing else
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result {
    let summary = match &args.target {
        Some(name) => in_package(args, name)?,
        None => in_c(args)?,
    };
    if args.json {
        print(serde_json::to_string(&summary)?)?;
    } else {
        print(&summary)?;
    }
    Ok(if summary.failures.is_empty() { ExitCode::SUCCESS } else { FAILED.into() })
}

impl Args {
    fn options(&self, name: &str, build_folder: PathBuf) -> Result<Options> {
        let corpus = self.corpus.clone().unwrap_or_else(|| build_folder.join("corpus").join(name));
        Ok(Options {
            target: name.into(),
            time_limit: self.wall_time.map(Into::into),
            jobs: self.jobs.map_or_else(std::thread::available_parallelism, Ok)?,
            seed: self.seed,
            keeps_going: self.keep_going,
            forks: !self.no_fork,
            corpus: std::path::absolute(corpus)?,
        })
    }
}

fn in_c(args: &Args) -> Result<Summary> {
    let setup = args.driver.load()?.ok_or("name a target or a driver")?;
    let scenario: Scenario = match &args.scenario {
        Some(path) => bundled::load(path)?,
        None => machine::scenario(WORK),
    };
    let name = args.driver.driver.iter().find_map(|path| path.file_stem()).unwrap_or_default();
    let (name, start) = (name.to_string_lossy(), |builder| setup.start(builder));
    machine::check(&scenario, &start)?;
    let target = machine::target(&name, vec![scenario], machine::LIES, &start);
    Ok(target.search(&args.options(&name, "target/fuzz".into())?)?)
}

/// Builds the package's fuzz tests with coverage, and has one of them search.
fn in_package(args: &Args, name: &str) -> Result<Summary> {
    let (manifest, build_folder) = find_package()?;
    let mut test = Command::new(build(&manifest, &build_folder)?);
    test.args(["--exact", "--no-capture", name]).stdout(Stdio::null());
    test.current_dir(manifest.parent().unwrap_or(".".as_ref()));
    let unknown = || {
        format!("no test `{name}` has fuzzed; `cargo test --test fuzz -- --list` names the tests")
    };
    Ok(egpusim_fuzz::ask(&mut test, &args.options(name, build_folder)?)?.ok_or_else(unknown)??)
}

/// Gives the test program.
fn build(manifest: &Path, folder: &Path) -> Result<PathBuf> {
    let mut flags = Vec::from_iter(env::var("RUSTFLAGS").ok());
    flags.extend(COVERAGE.into_iter().chain([LENIENT_LINKER]).map(String::from));
    let mut command = cargo();
    // Naming the target keeps the flags from build scripts.
    command.args(["test", "--release", "--target", "host-tuple", "--test", "fuzz", "--no-run"]);
    command.arg("--manifest-path").arg(manifest).arg("--target-dir").arg(folder);
    command.arg("--message-format=json-render-diagnostics").env("RUSTFLAGS", flags.join(" "));
    let output = command.output()?;
    let mut messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter().flatten();
    let program = messages.find_map(|message: Value| {
        Some(message["executable"].as_str().filter(|_| is_fuzz_test(&message["target"]))?.into())
    });
    program.ok_or("tests/fuzz.rs could not be built".into())
}

/// The manifest of the package with a test called `fuzz`, and where its build with coverage goes.
fn find_package() -> Result<(PathBuf, PathBuf)> {
    let output = cargo().args(["metadata", "--format-version", "1", "--no-deps"]).output();
    let output = output.map_err(|error| format!("cannot run cargo: {error}"))?;
    let metadata: Value = serde_json::from_slice(&output.stdout)
        .or(Err("run this in a Cargo package that has tests/fuzz.rs, or name a --driver"))?;
    let packages =
        items(&metadata["packages"]).filter(|it| items(&it["targets"]).any(is_fuzz_test));
    let manifests = packages.filter_map(|it| it["manifest_path"].as_str()).map(PathBuf::from);
    let here = env::current_dir()?;
    let nearest = manifests.min_by_key(|it| !it.parent().is_some_and(|it| here.starts_with(it)));
    let build_folder = Path::new(metadata["target_directory"].as_str().unwrap_or("target"));
    Ok((nearest.ok_or("no package here has tests/fuzz.rs")?, build_folder.join("fuzz")))
}

fn is_fuzz_test(target: &Value) -> bool {
    target["name"] == "fuzz" && target["kind"][0] == "test"
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.stderr(Stdio::inherit());
    command
}
