//! With the `wheel` feature, builds the programs and the libraries, and lays them out as the wheel's
//! data folder. maturin itself can pack an extension or programs, but not both.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PROGRAMS: [&str; 3] = ["egpusim", "egpusim-nvcc", "cudabridge-cli"];
const SOURCES: [&str; 7] =
    ["Cargo.lock", "Cargo.toml", "harness", "models", "runtime", "scenarios", "sim"];

/// Names a folder such as target/release in which they are already built.
const PREBUILT: &str = "EGPUSIM_PREBUILT";

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_OS")? == "macos" {
        // Python's own functions are found when it loads the extension.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-undefined,dynamic_lookup");
    }
    if env::var_os("CARGO_FEATURE_WHEEL").is_none() {
        return Ok(());
    }
    let (root, out) = (Path::new("../..").canonicalize()?, PathBuf::from(env::var("OUT_DIR")?));
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    for source in SOURCES {
        watch(&root.join(source));
    }
    let built = match env::var_os(PREBUILT) {
        Some(folder) => root.join(folder),
        None => build(&root, &out.join("target"))?,
    };
    run(Command::new("sh").arg(root.join("runtime/cudabridge/static-library")).arg(&built))?;
    lay_out(&built, &out.join(format!("egpusim-{}.data", env!("CARGO_PKG_VERSION"))))
}

/// The outer Cargo holds the lock on its own target folder, so this one needs another.
fn build(root: &Path, target_folder: &Path) -> Result<PathBuf> {
    if env::var("TARGET")? != env::var("HOST")? {
        return Err(
            "the wheel cannot be cross-compiled, since one of its programs lays it out".into()
        );
    }
    let profile = env::var("PROFILE")?;
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.current_dir(root).env_remove("CARGO_BUILD_TARGET");
    cargo.args(["build", "--package=egpusim", "--target-dir"]).arg(target_folder);
    run(cargo.args((profile == "release").then_some("--release")))?;
    Ok(target_folder.join(profile))
}

fn lay_out(built: &Path, folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder.join("scripts"))?;
    for program in PROGRAMS {
        let source = built.join(program);
        watch(&source);
        fs::copy(&source, folder.join("scripts").join(program))
            .map_err(|error| format!("cannot copy {}: {error}", source.display()))?;
    }
    let mut sdk = Command::new(built.join("egpusim"));
    run(sdk.arg("sdk").arg(folder.join("data")).env_remove("EGPUSIM_LIBRARY"))
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.stdout(std::io::stderr()).status()?;
    if status.success() { Ok(()) } else { Err(format!("{command:?} ended with {status}").into()) }
}
