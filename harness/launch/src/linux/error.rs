//! Why a guest could not be set up or booted. Each message says what to do.

use std::io;
use std::path::PathBuf;

const SETUP: &str = "run `egpusim linux setup`";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a Linux guest can be run only on x86-64 Linux")]
    Platform,
    #[error("there is no cache folder; set HOME or XDG_CACHE_HOME")]
    NoCache,
    #[error("there is no {0}; {SETUP}")]
    Missing(&'static str),
    #[error(
        "{} is {found}, and vfio-user-pci needs QEMU 11.1 or later; {SETUP}, or name another in \
         EGPUSIM_QEMU", .program.display()
    )]
    OldQemu { program: PathBuf, found: String },
    #[error("cannot run {}, which EGPUSIM_QEMU names: {}; unset it, and {SETUP}", .0.display(), .1)]
    BadQemu(PathBuf, io::Error),
    #[error("cannot read {}: {}", .0.display(), egpusim_scenario::explain(.0, .1))]
    Read(PathBuf, io::Error),
    #[error("cannot write {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
    #[error("{} is over the limit of {} MiB", .0.display(), .1 >> 20)]
    TooLarge(PathBuf, u64),
    #[error("{} is not an x86 kernel image; give a vmlinuz, or a build's arch/x86/boot/bzImage", .0.display())]
    NotKernel(PathBuf),
    #[error("{} is not a kernel module for x86-64", .0.display())]
    NotModule(PathBuf),
    #[error(
        "{} was built for Linux {built_for}, and the guest's kernel is {kernel}; build it against \
         that kernel's headers, or give its own kernel with --kernel and --modules", .module.display()
    )]
    WrongRelease { module: PathBuf, built_for: String, kernel: String },
    #[error(
        "{} is NVIDIA's module {found}, and the GPU speaks only {wanted}; build that release",
        .module.display()
    )]
    WrongNvidia { module: PathBuf, found: String, wanted: &'static str },
    #[error(
        "the nouveau of Linux {0} is too old to speak with this GPU; use Linux 6.16 or later, or \
         `--driver none`"
    )]
    OldNouveau(String),
    #[error("{} needs the module `{name}`; give it with --module, or its folder with --modules", .module.display())]
    NoDependency { module: PathBuf, name: String },
    #[error(
        "the kernel has no `{0}` driver; build it in, or give its module's folder with --modules"
    )]
    NoDriver(String),
    #[error("the guest's kernel refused a module: {0}")]
    Refused(String),
    #[error("the guest has no `{0}`, and there is none here to give it")]
    NoCommand(String),
    #[error("only nouveau and NVIDIA's module have a workload built in; for `{0}`, give a command")]
    NoWorkload(String),
    #[error("the guest did not boot: QEMU {ending}\n{said}")]
    NoBoot { ending: String, said: String },
    #[error(
        "the guest did not boot within its patience. Its kernel needs an initramfs, devtmpfs, \
         netlink and four 8250 serial ports. Its log ends:\n{0}"
    )]
    Silent(String),
    #[error("cannot run {0}: {1}; install it")]
    NoProgram(&'static str, io::Error),
    #[error("{0} failed{1}")]
    Failed(String, String),
    #[error(
        "apt has no Debian mirror here; name one with --mirror, from https://www.debian.org/mirror/list"
    )]
    NoMirror,
    #[error("`{0}` is not the address of a mirror; give one such as http://HOST/debian")]
    BadMirror(String),
    #[error(
        "there is no {}, to check Debian's signatures with; install debian-archive-keyring, or \
         name it with --keyring", .0.display()
    )]
    NoKeyring(PathBuf),
    #[error(transparent)]
    Server(#[from] egpusim_serve::vfio::Error),
    #[error("cannot talk to QEMU: {0}")]
    Io(#[from] io::Error),
}
