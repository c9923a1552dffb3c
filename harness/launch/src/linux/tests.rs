//! The host's side of a run, against a guest that is only a script of lines.

use std::fs::File;
use std::io::Write;

use egpusim_machine::Fault;
use egpusim_scenario::{Effect, Outcome};
use egpusim_sim::Span;
use egpusim_testbed::Report;
use tempfile::TempDir;

use super::channel::Channel;
use super::*;

const GPU: &str =
    "DEVPATH=/devices/pci0000:00/0000:00:01.0/pci10000:00/10000:00:07.0/10000:03:00.0";

struct Script {
    server: Server,
    operator: Operator,
    console: Console,
    stopwatch: Stopwatch,
    agent: Channel,
    guest: File,
    /// What each survey finds.
    busy_task: &'static str,
    _folder: TempDir,
}

impl Script {
    /// Up to where nouveau has bound, and the copy has been started.
    fn copying() -> Self {
        // A script moves no data.
        Self::start(Linux { bytes: 0, ..Linux::default() })
    }

    fn start(linux: Linux) -> Self {
        let mut script = Self::booted(linux);
        script.say(&["early done 0"]).plug().say(&["for-gpu done 0"]);
        script
    }

    fn booted(linux: Linux) -> Self {
        let (folder, scenario) = (TempDir::new().unwrap(), Scenario::default());
        let socket = folder.path().join("vfio");
        let server = Server::start(&socket, &scenario, &Outputs::default(), None).unwrap();
        let modules = Modules { drives_gpu: true, ..Modules::default() };
        let mut script = Self {
            operator: Operator::new(&server, &linux, &modules, false),
            server,
            console: Console::new(None),
            stopwatch: Stopwatch::new(0),
            agent: Channel::create(&folder.path().join("agent")).unwrap(),
            guest: File::create(folder.path().join("agent.out")).unwrap(),
            busy_task: "",
            _folder: folder,
        };
        script.say(&["ready"]);
        script
    }

    fn plug(&mut self) -> &mut Self {
        self.say(&[
            &format!("uevent ACTION=add {GPU} PCI_CLASS=30000"),
            &format!("uevent ACTION=add {GPU}/drm/renderD128 DEVNAME=dri/renderD128"),
            &format!("uevent ACTION=bind {GPU} PCI_CLASS=30000 DRIVER=nouveau"),
        ])
    }

    fn pull(&mut self) -> &mut Self {
        self.server
            .rig
            .inject(0, Effect::Apply { fault: Fault::LinkDrop, duration: None })
            .unwrap();
        self
    }

    /// Each line takes the guest a tenth of a second.
    fn say(&mut self, lines: &[&str]) -> &mut Self {
        for line in lines {
            writeln!(self.guest, "{line}").unwrap();
            let rig = &self.server.rig;
            rig.run_for(Span::millis(100));
            self.stopwatch.follow(rig.now());
            self.operator
                .follow(&self.server, &mut self.agent, &mut self.console, &self.stopwatch)
                .unwrap();
        }
        self
    }

    fn idle(&mut self, seconds: usize) -> &mut Self {
        for _ in 0..seconds * 5 {
            if !self.operator.is_done() {
                self.say(&[&format!("survey {}", self.busy_task), "survey done 0"]);
            }
        }
        self
    }

    fn end(mut self) -> Report {
        assert!(self.idle(100).operator.is_done());
        self.operator.finish(&self.server.rig);
        self.server.finish(|_| {}).unwrap()
    }
}

fn problems(report: &Report) -> String {
    Vec::from_iter(report.problems.iter().map(ToString::to_string)).join("\n")
}

#[test]
fn the_copy_is_made_again_on_a_gpu_that_has_come_back() {
    let mut script = Script::copying();
    script.pull().say(&["work.0 GEM_CPU_PREP failed", "work.0 done 2"]);
    script.say(&[&format!("uevent ACTION=remove {GPU} PCI_CLASS=30000")]).plug().idle(10);
    assert!(!script.operator.is_done(), "the second copy has not ended");
    script.say(&["work.0 done 0"]);
    let report = script.end();
    assert_eq!((report.outcome, problems(&report)), (Outcome::Recovered, String::new()));
}

#[test]
fn wrong_data_that_no_call_reported_fails_the_run() {
    let mut script = Script::copying();
    script.say(&["work.0 byte 7 came back wrong", "work.0 done 1"]);
    assert_eq!(
        problems(&script.end()),
        "the integrity invariant does not hold: byte 7 came back wrong"
    );
}

#[test]
fn a_gpu_that_is_still_bound_after_a_fault_must_still_work() {
    let mut script = Script::copying();
    script
        .pull()
        .say(&["work.0 done 0"])
        .pull()
        .idle(10)
        .say(&["work.0 open failed", "work.0 done 2"]);
    assert_eq!(problems(&script.end()), "the workload could not finish: open failed");
}

#[test]
fn a_removal_that_never_ends_fails_the_run_but_a_slow_one_does_not() {
    let stuck = || {
        let mut script = Script::copying();
        script.busy_task = "irq/25-pciehp < r535_gsp_msgq_wait";
        script.pull().say(&["work.0 done 2"]).idle(50);
        script
    };
    assert!(problems(&stuck().end()).contains("on a device: irq/25-pciehp < r535_gsp_msgq_wait"));
    let mut slow = stuck();
    slow.busy_task = "";
    slow.say(&[&format!("uevent ACTION=remove {GPU} PCI_CLASS=30000")]);
    let report = slow.end();
    assert_eq!((report.outcome, problems(&report)), (Outcome::Disconnected, String::new()));
}

#[test]
fn a_copy_that_never_returns_fails_the_run() {
    assert!(problems(&Script::copying().end()).contains("a call of the workload has got nowhere"));
}

#[test]
fn an_oops_ends_and_fails_the_run() {
    let mut script = Script::copying();
    script
        .console
        .take("<1>[ 9.1] BUG: unable to handle page fault", &script.server.rig, &script.stopwatch)
        .unwrap();
    let report = script.end();
    assert_eq!(report.outcome, Outcome::Failed);
    assert!(problems(&report).starts_with("Linux broke down (finding `oops`)"));
}

#[test]
fn time_in_which_the_host_stood_still_is_no_hang() {
    let mut script = Script::copying();
    script.server.rig.run_for(Span::secs(600));
    script.idle(1);
    let lockup = "<0>[ 9.1] watchdog: BUG: soft lockup - CPU#0 stuck for 600s!";
    script.console.take(lockup, &script.server.rig, &script.stopwatch).unwrap();
    script.say(&["work.0 done 0"]);
    assert_eq!(problems(&script.end()), "");
}

#[test]
fn a_copy_whose_data_never_crossed_the_link_fails_the_run() {
    let mut script = Script::start(Linux::default());
    script.say(&["work.0 done 0"]);
    assert!(problems(&script.end()).ends_with("the data did not cross the link both ways"));
}

#[test]
fn a_guest_that_freezes_while_idle_fails_the_run() {
    let mut script =
        Script::start(Linux { bytes: 0, duration: Span::secs(30), ..Linux::default() });
    script.say(&["work.0 done 0"]).idle(5).say(&[""; 900]);
    assert!(problems(&script.end()).contains("the guest has not answered"));
}

#[test]
fn a_gpu_that_comes_and_goes_for_ever_fails_the_run() {
    let mut script = Script::copying();
    for _ in 0..20 {
        script
            .say(&["work.0 done 0", &format!("uevent ACTION=remove {GPU} PCI_CLASS=30000")])
            .plug();
    }
    assert!(problems(&script.end()).contains("comes and goes without end"));
}

#[test]
fn no_fault_starts_before_the_ports_have_their_drivers() {
    let mut script = Script::booted(Linux { bytes: 0, ..Linux::default() });
    assert_eq!(script.plug().server.rig.report().gpus[0].started_at, None);
    assert!(
        script.say(&["early done 0", "for-gpu done 0"]).server.rig.report().gpus[0]
            .started_at
            .is_some()
    );
}
