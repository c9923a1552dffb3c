//! Starts QEMU, keeps its clock from running away, and stops it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use egpusim_scenario::Linux;
use egpusim_serve::vfio::{Server, Windows};

use super::channel::Channel;
use super::kernel::Kernel;
use super::tools::Qemu;
use super::{Error, TICK};
use crate::child::Child;
use crate::{Ended, Output, Program};

/// Every message reaches the console, with its priority. A panic ends QEMU.
const KERNEL_OPTIONS: &str = "console=ttyS0 console_msg_format=syslog ignore_loglevel printk.time=1 \
    8250.nr_uarts=4 panic=-1 no_timer_check mitigations=off intel_iommu=on iommu.strict=1";
const MOST_ERROR_BYTES: usize = 64 << 10;

pub struct Launch<'a> {
    /// A private folder, for the sockets and pipes.
    pub folder: &'a Path,
    pub kernel: &'a Kernel,
    pub linux: &'a Linux,
    /// Whether the command gets our terminal.
    pub is_interactive: bool,
}

/// A QEMU that is running. The command's standard output is QEMU's own.
pub struct Guest {
    pub child: Child,
    pub monitor: Monitor,
    pub console: Channel,
    pub agent: Channel,
    /// The command's standard error.
    errors: Channel,
    /// Its end, if it is not shown.
    kept_errors: Option<Vec<u8>>,
}

/// QEMU's machine protocol.
pub struct Monitor {
    channel: Channel,
    wants_stop: bool,
    is_stopped: bool,
}

impl Launch<'_> {
    pub fn socket(&self) -> PathBuf {
        self.folder.join("vfio")
    }

    pub fn initramfs(&self) -> PathBuf {
        self.folder.join("initramfs")
    }

    pub fn start(
        &self,
        qemu: &Qemu,
        program: &Program,
        server: &Server,
    ) -> Result<Guest, crate::Error> {
        let image = std::path::absolute(&self.kernel.image)?;
        let append = [KERNEL_OPTIONS, &server.windows.kernel_options(), &self.linux.append];
        let mut command = qemu.command();
        // Names within the folder are short, and need no quoting.
        command.current_dir(self.folder).args(Windows::qemu_options("vfio".as_ref()).concat());
        command.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
        command.args(["-nic", "none", "-rtc", "clock=vm", "-run-with", "exit-with-parent=on"]);
        // A second CPU answers while a driver spins on the first.
        command.args(["-smp", "2", "-initrd", "initramfs", "-append", append.join(" ").trim()]);
        command.arg("-kernel").arg(image);
        if has_kvm() {
            command.args(["-accel", "kvm"]);
        }
        command.args(["-accel", "tcg", "-chardev", "stdio,id=output,signal=off"]);
        let mut pipe = |name: &str| {
            command.args(["-chardev", &format!("pipe,id={name},path={name}")]);
            Channel::create(&self.folder.join(name)).map_err(Error::Io)
        };
        let (console, agent, errors) = (pipe("console")?, pipe("agent")?, pipe("errors")?);
        let mut monitor = Monitor { channel: pipe("qmp")?, wants_stop: false, is_stopped: false };
        for port in ["console", "agent", "output", "errors"] {
            command.args(["-serial", &format!("chardev:{port}")]);
        }
        command.args(["-qmp", "chardev:qmp"]);
        if !self.is_interactive {
            command.stdin(Stdio::null());
        }
        monitor.execute("qmp_capabilities")?;
        let child = program.spawn(&mut command, server.rig.scenario().expect.output.as_deref())?;
        let kept_errors = (program.output != Output::Shown).then(Vec::new);
        Ok(Guest { child, monitor, console, agent, errors, kept_errors })
    }
}

impl Guest {
    pub fn pass_errors_on(&mut self) -> Result<(), Error> {
        let bytes = self.errors.bytes()?;
        match &mut self.kept_errors {
            Some(kept) => {
                kept.extend(bytes);
                kept.drain(..kept.len().saturating_sub(MOST_ERROR_BYTES));
            }
            // If that is closed, there is nobody left to tell.
            None => _ = io::stderr().write_all(&bytes),
        }
        Ok(())
    }

    pub fn stop(mut self, server: &mut Server) -> Result<Ended, Error> {
        self.pass_errors_on()?;
        if !self.child.is_over() {
            server.end_run();
            self.monitor.execute("quit")?;
            self.child.hurry();
        }
        // It does not quit while it waits for a reply.
        while !self.child.is_over() {
            server.serve_for(TICK);
        }
        let mut ended = self.child.wait()?;
        let kept = self.kept_errors.unwrap_or_default();
        ended.errors = (ended.errors + "\n" + &String::from_utf8_lossy(&kept)).trim().into();
        Ok(ended)
    }
}

impl Monitor {
    /// Stops the guest, and so its clock, for as long as the machine takes to catch up with it.
    pub fn keep_level(&mut self, server: &mut Server) -> Result<(), Error> {
        for line in self.channel.lines()? {
            for (event, is_stopped) in [("\"STOP\"", true), ("\"RESUME\"", false)] {
                if line.contains(event) {
                    self.is_stopped = is_stopped;
                    server.set_guest_running(!is_stopped);
                }
            }
        }
        let is_due = if self.is_stopped { server.has_caught_up() } else { server.is_behind() };
        if is_due && self.wants_stop == self.is_stopped {
            self.wants_stop = !self.is_stopped;
            self.execute(if self.wants_stop { "stop" } else { "cont" })?;
        }
        Ok(())
    }

    fn execute(&mut self, command: &str) -> Result<(), Error> {
        Ok(self.channel.send(&format!(r#"{{"execute": "{command}"}}"#))?)
    }
}

/// Some virtual machines have a /dev/kvm but no processor support, and that runs no stock kernel.
fn has_kvm() -> bool {
    let processor = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    processor.split_whitespace().any(|flag| ["vmx", "svm"].contains(&flag))
        && File::options().read(true).write(true).open("/dev/kvm").is_ok()
}
