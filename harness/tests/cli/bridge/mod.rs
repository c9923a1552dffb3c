//! CudaBridge's interface: `cudabridge-cli`, the C library and the log.

mod commands;
mod library;
mod live;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::{Desk, Ran, repository};

/// A prefix that `egpusim sdk` has filled.
static SDK: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sdk");
    User::new().egpusim(&format!("sdk {}", prefix.display()));
    prefix
});

/// The program that holds the cases in tests/programs/bridge.
static CASES: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = |name| format!("harness/tests/programs/bridge/{name}.c");
    build(
        "cc -D_GNU_SOURCE -rdynamic",
        &["main", "runtime", "safety", "log", "arrays"].map(source),
        "cases",
    )
});

fn build(compiler: &str, sources: &[String], name: &str) -> PathBuf {
    let (program, mut words) = (SDK.with_file_name(format!("bridge-{name}")), compiler.split(' '));
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(["-Wall", "-Wextra", "-Werror", "-o"]).arg(&program);
    command.args(sources.iter().map(|source| repository().join(source)));
    let sdk = SDK.display();
    command.args([
        format!("-I{sdk}/include"),
        format!("-L{sdk}/lib"),
        format!("-Wl,-rpath,{sdk}/lib"),
    ]);
    assert!(command.args(["-lcudabridge", "-ldl"]).status().unwrap().success());
    program
}

/// Somebody with a folder of their own. A machine that they start is stopped afterwards.
struct User(Desk);

/// A program in another terminal, which is killed if the test fails first.
struct Running(Child);

impl User {
    fn new() -> Self {
        Self(Desk::new())
    }

    fn connected() -> Self {
        let user = Self::new();
        user.cli("connect").assert_status(0);
        user
    }

    fn command(&self, program: impl AsRef<Path>, words: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(words.split_whitespace()).current_dir(self.0.path(""));
        command.env("EGPUSIM_HOME", self.0.path("home")).env_remove("NO_COLOR");
        // Cargo's may hold the library of an older build.
        command.env_remove("LD_LIBRARY_PATH");
        command
    }

    fn run(&self, program: impl AsRef<Path>, words: &str) -> Ran {
        let output = self.command(program, words).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Ran { status: output.status.code().unwrap_or(-1), stdout, stderr }
    }

    fn start(&self, program: impl AsRef<Path>, words: &str) -> Running {
        Running(self.command(program, words).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn cli(&self, words: &str) -> Ran {
        self.run(CLI, words)
    }

    #[track_caller]
    fn egpusim(&self, words: &str) {
        self.run(env!("CARGO_BIN_EXE_egpusim"), words).assert_status(0);
    }

    /// The one value that a command prints with `--json`.
    #[track_caller]
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.cli(&format!("{words} --json")).assert_status(0).stdout).unwrap()
    }

    #[track_caller]
    fn await_state(&self, state: &str) {
        let began = Instant::now();
        while self.json("status")["state"] != state {
            assert!(began.elapsed() < Duration::from_secs(60), "the state never became {state}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

const CLI: &str = env!("CARGO_BIN_EXE_cudabridge-cli");

impl Drop for User {
    fn drop(&mut self) {
        self.run(env!("CARGO_BIN_EXE_egpusim"), "down");
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Ran {
    #[track_caller]
    fn assert_status(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        self
    }
}
