//! C programs on the machine that is up.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use egpusim_serve::daemon::Home;

use super::{Site, eventually, ran, signal};
use crate::{assert_in_order, repository};

static TENANT: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tenant");
    let source = repository().join("harness/tests/programs/tenant.c");
    let library = crate::programs::library();
    crate::programs::compile(Command::new("cc").arg(source).arg(library).arg("-o").arg(&program));
    program
});

/// A running client, which is killed when this is dropped.
struct Tenant(Child, BufReader<ChildStdout>);

impl Site {
    fn tenant(&self, act: &str) -> Command {
        let mut command = Command::new(&*TENANT);
        command.arg(act).env("EGPUSIM_HOME", &self.home);
        command
    }

    fn start(&self, act: &str) -> Tenant {
        let mut command = self.tenant(act);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Tenant(child, output)
    }

    fn exec(&self, options: &[&str], act: &str) -> String {
        self.egpusim(&[&["exec"], options, &["--", TENANT.to_str().unwrap(), act]].concat()).stdout
    }

    /// The GPU's free memory and its users, and the machine's descriptors and shared mappings.
    fn holdings(&self, pid: u32) -> Option<(u64, usize, usize, usize)> {
        let (machine, gpu) = self.attach();
        let card = machine.block_on(gpu.settled()).ok()?;
        let free_bytes = machine.block_on(card.vram_use()).ok()?.free_bytes;
        let users = machine.block_on(card.users()).ok()?.len();
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        Some((free_bytes, users, descriptors, maps.matches("memfd:").count()))
    }
}

impl Tenant {
    fn line(&mut self) -> String {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        line
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Each must do one more round, and must never have seen wrong data.
#[track_caller]
fn assert_all_work(tenants: &mut [Tenant]) {
    tenants.iter().for_each(|it| it.0.stdin.as_ref().unwrap().write_all(b"?").unwrap());
    tenants.iter_mut().for_each(|it| assert_eq!(it.line(), "right\n"));
}

#[test]
fn eight_clients_with_kills_faults_and_garbage_among_them_lose_nothing_and_leak_nothing() {
    let site = Site::up(&[]);
    let (pid, mut tenants) = (site.pid(), Vec::new());
    let before = site.holdings(pid);
    for fault in
        [&["silent-corruption"][..], &["link-drop", "--for", "100ms"], &["crc-error", "count=5"]]
    {
        tenants.resize_with(8, || site.start("work"));
        assert_all_work(&mut tenants);
        let suspended = tenants.pop().unwrap();
        signal("STOP", suspended.0.id());
        tenants.drain(..2);
        site.succeed(&[&["inject"], fault].concat());
        let mut stranger = Home::at(&site.home).unwrap().dial("machine.sock").unwrap();
        stranger.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        assert_all_work(&mut tenants);
        signal("CONT", suspended.0.id());
        tenants.push(suspended);
    }
    assert_all_work(&mut tenants);
    drop(tenants);
    eventually("all is given back", || site.holdings(pid) == before);
    let log = site.log();
    assert_eq!(log.matches("dropped for sending garbage").count(), 3);
    assert_in_order(&log, &["repeating the copy", "unexpected-disconnect", "state connected"]);
    assert!(!log.contains("is broken"), "{log}");
}

#[test]
fn an_endless_kernel_loads_the_card_shares_it_and_dies_with_its_client() {
    let site = Site::up(&[]);
    let (pid, (machine, gpu)) = (site.pid(), site.attach());
    let sensors = || machine.block_on(gpu.card().unwrap().sensors()).unwrap();
    let (before, idle, mut spinner) = (site.holdings(pid), sensors(), site.start("spin"));
    assert_eq!(spinner.line(), "spinning\n");
    eventually("the card is loaded", || {
        let now = sensors();
        now.utilization_percent > 50
            && now.watts > 4.0 * idle.watts
            && now.celsius > idle.celsius + 0.5
    });
    assert_eq!(site.exec(&["--attach"], "list_users"), format!("{} has 64 MiB\n", spinner.0.id()));
    assert_all_work(&mut [site.start("work")]);
    spinner.0.kill().unwrap();
    eventually("all is given back", || site.holdings(pid) == before && !sensors().busy);
}

#[test]
fn a_call_that_waits_fails_when_the_machine_stops() {
    let site = Site::up(&[]);
    let mut spinner = site.start("spin");
    assert_eq!(spinner.line(), "spinning\n");
    site.succeed(&["down"]);
    assert_eq!(spinner.line(), "error 719\n");
}

#[test]
fn a_sleeping_client_hears_of_each_change() {
    let site = Site::up(&[]);
    let mut sleeper = site.start("await_news");
    assert_eq!(sleeper.line(), "waiting\n");
    for _ in 0..2 {
        site.succeed(&["inject", "link-drop", "--for", "50ms"]);
        assert_eq!([sleeper.line(), sleeper.line()], ["GPU 0: 0\n", "GPU 0: 1\n"]);
    }
}

#[test]
fn pageable_pinned_managed_and_registered_memory_all_reach_the_gpu() {
    let site = Site::up(&[]);
    let ran = ran(&mut site.tenant("use_every_kind_of_memory"));
    assert_eq!((ran.status, ran.stdout.as_str()), (0, ""), "{}", ran.stderr);
}

#[test]
fn a_program_attaches_unless_exec_gives_it_a_machine_of_its_own() {
    let site = Site::empty("home");
    assert_eq!(ran(&mut site.tenant("describe")).stdout, "attached 0, GPUs 1\n");
    site.egpusim(&["exec", "--attach", "true"]).assert_refused(&["no machine is running"]);
    site.egpusim(&["exec", "--attach", "--link", "tb3", "true"])
        .assert_refused(&["--attach", "--link"]);
    site.succeed(&["up", "--gpus", "2"]);
    assert_eq!(ran(&mut site.tenant("describe")).stdout, "attached 1, GPUs 2\n");
    assert_eq!(site.exec(&["--attach"], "describe"), "attached 1, GPUs 2\n");
    assert_eq!(site.exec(&[], "describe"), "attached 0, GPUs 1\n");
    assert_eq!(site.succeed(&["exec", "--attach", "nvidia-smi", "-L"]).lines().count(), 2);
}

#[test]
fn a_client_chooses_transparent_recovery_for_itself() {
    let site = Site::up(&[]);
    assert_eq!(site.exec(&["--attach"], "outlive_a_pulled_cable"), "error 719\n");
    let program = TENANT.to_str().unwrap();
    site.succeed(&[
        "exec",
        "--attach",
        "--recovery",
        "transparent",
        program,
        "outlive_a_pulled_cable",
    ]);
}

#[test]
fn a_scenario_fault_waits_for_a_call_of_any_client() {
    let site = Site::empty("home");
    site.desk.write("s.toml", "[[fault]]\nkind = 'link-drop'\non = 'call cuLaunchKernel'\n");
    site.succeed(&["up", "--scenario", "s.toml"]);
    assert_eq!(site.exec(&["--attach"], "describe"), "attached 1, GPUs 1\nerror 719\n");
}

#[test]
fn a_test_swaps_the_shared_machine_for_its_own_and_back() {
    let site = Site::up(&[]);
    let ran = ran(&mut site.tenant("replace"));
    assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
    let story = [
        "attached 1, GPUs 1",
        "tb9",
        "attached 0, GPUs 2",
        "gpu",
        "100 s later: error 719",
        "attached 1, GPUs 1",
    ];
    assert_in_order(&ran.stdout, &story);
    assert!(!site.log().contains("link-drop"));
}
