//! Gets what a guest needs from Debian, into the user's cache.
//!
//! apt does the work, from a private folder, so it needs no root and installs nothing. It checks
//! the signature on the archive's index, and each package against that index.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::Error;
use super::kernel::Kernel;
use super::tools::{self, output_of};

const SUITE: &str = "trixie";
/// The stable suite's QEMU and nouveau are too old.
const BACKPORTS: &str = "trixie-backports";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The packages' QEMU needs their C library, which is newer than many systems'.
const QEMU_SCRIPT: &str = r#"#!/bin/sh
root=$(dirname "$(readlink -f "$0")")
libraries=$root/usr/lib/x86_64-linux-gnu
QEMU_MODULE_DIR=$libraries/qemu exec "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \
    "$root/usr/bin/qemu-system-x86_64" -L "$root/usr/share/qemu" -L "$root/usr/share/seabios" "$@"
"#;

/// Where packages come from, if not from where apt's own do.
#[derive(Default)]
pub struct Mirror {
    pub address: Option<String>,
    pub keyring: Option<PathBuf>,
}

struct Part {
    name: &'static str,
    /// Where the one that will do is, if there is one.
    find: fn() -> Result<PathBuf, Error>,
    download: fn(&Apt) -> Result<(), Error>,
}

const PARTS: [Part; 3] = [
    Part { name: "qemu", find: || Ok(tools::qemu()?.program), download: Apt::download_qemu },
    Part { name: "kernel", find: || Ok(Kernel::stock()?.image), download: Apt::download_kernel },
    Part {
        name: "busybox",
        find: || Ok(tools::busybox()?.program),
        download: |apt| apt.get(&["download", "busybox-static"]),
    },
];

/// Gets each part that the system and the cache lack, and `tell`s where they all are.
pub fn setup(mirror: &Mirror, tell: &dyn Fn(&str)) -> Result<(), Error> {
    let cache = tools::cached("")?;
    let unwritable = |error| Error::Write(cache.clone(), error);
    fs::create_dir_all(&cache).map_err(unwritable)?;
    // Another setup may be under way.
    let lock = File::create(cache.join("lock")).map_err(unwritable)?;
    lock.lock().map_err(unwritable)?;
    let mut apt = None;
    for Part { name, find, download } in PARTS {
        if find().is_err() {
            let apt = match &apt {
                Some(apt) => apt,
                None => apt.insert(Apt::new(&cache, mirror, tell)?),
            };
            tell(&format!("Getting {name}"));
            download(apt)?;
            apt.unpack_as(&cache.join(name))?;
        }
        tell(&format!("{name}: {}", find()?.display()));
    }
    Ok(())
}

struct Apt {
    folder: TempDir,
}

impl Apt {
    fn new(cache: &Path, mirror: &Mirror, tell: &dyn Fn(&str)) -> Result<Self, Error> {
        let address = mirror.address.clone().map_or_else(configured_mirror, Ok)?;
        if !address.contains(':') || address.contains(|c: char| c.is_whitespace() || c == '#') {
            return Err(Error::BadMirror(address));
        }
        let keyring = mirror.keyring.as_deref().unwrap_or(KEYRING.as_ref());
        let keys = fs::read(keyring).map_err(|_| Error::NoKeyring(keyring.into()))?;
        let unwritable = |error| Error::Write(cache.into(), error);
        let apt = Self { folder: tempfile::tempdir_in(cache).map_err(unwritable)? };
        apt.configure(&address, &keys, keyring).map_err(unwritable)?;
        tell("Reading Debian's index, and checking its signature");
        apt.get(&["update"])?;
        Ok(apt)
    }

    /// The system's proxies and passwords apply, and none of its sources, packages or hooks.
    fn configure(&self, address: &str, keys: &[u8], keyring: &Path) -> std::io::Result<()> {
        let root = path::absolute(self.folder.path())?;
        if root.to_str().is_none_or(|root| root.contains(['"', '\n'])) {
            return Err(std::io::Error::other("apt cannot take that path; set XDG_CACHE_HOME"));
        }
        for folder in ["lists/partial", "archives/partial", "nothing", "keys"] {
            fs::create_dir_all(root.join(folder))?;
        }
        // apt tells the two forms of a keyring by their names.
        let is_armored = keyring.extension().is_some_and(|extension| extension == "asc");
        fs::write(root.join(if is_armored { "keys/debian.asc" } else { "keys/debian.gpg" }), keys)?;
        let source = |suite| format!("deb [arch=amd64 target=Packages] {address} {suite} main\n");
        fs::write(root.join("sources.list"), source(SUITE) + &source(BACKPORTS))?;
        fs::write(root.join("status"), "")?;
        let root = root.display();
        let settings = format!(
            r#"#clear APT::Update; #clear DPkg; #clear APT::Architectures;
            Dir::State "{root}"; Dir::State::Lists "{root}/lists"; Dir::State::status "{root}/status";
            Dir::Cache "{root}"; Dir::Cache::Archives "{root}/archives"; Dir::Log "{root}";
            Dir::Cache::pkgcache "{root}/packages.bin";
            Dir::Etc::SourceList "{root}/sources.list"; Dir::Etc::SourceParts "{root}/nothing";
            Dir::Etc::Preferences "{root}/status"; Dir::Etc::PreferencesParts "{root}/nothing";
            Dir::Etc::Trusted "{root}/none.gpg"; Dir::Etc::TrustedParts "{root}/keys";
            APT::Architecture "amd64"; APT::Default-Release "{BACKPORTS}";
            APT::Install-Recommends "false"; APT::Get::Assume-Yes "true"; APT::Sandbox::User "root";
            APT::Update::Error-Mode "any"; APT::Get::AllowUnauthenticated "false";
            Acquire::AllowInsecureRepositories "false"; Acquire::AllowWeakRepositories "false";
            "#
        );
        fs::write(self.folder.path().join("apt.conf"), settings)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("-c").arg(self.folder.path().join("apt.conf"));
        command.current_dir(self.archives()).env("LC_ALL", "C");
        command
    }

    fn draft(&self) -> PathBuf {
        self.folder.path().join("unpacked")
    }

    fn archives(&self) -> PathBuf {
        self.folder.path().join("archives")
    }

    /// Runs `apt-get`, which shows its own progress and errors.
    fn get(&self, words: &[&str]) -> Result<(), Error> {
        let mut command = self.command("apt-get");
        output_of("apt-get", command.args(words).stdout(Stdio::inherit()))?;
        Ok(())
    }

    /// QEMU and all that it needs, down to the C library.
    fn download_qemu(&self) -> Result<(), Error> {
        let mut command = self.command("apt-get");
        let plan =
            output_of("apt-get", command.args(["--simulate", "install", "qemu-system-x86"]))?;
        let plan = String::from_utf8_lossy(&plan);
        let packages = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split_once(" ("));
        let pinned =
            packages.filter_map(|(name, rest)| Some(format!("{name}={}", rest.split(' ').next()?)));
        let words = Vec::from_iter(["download".into()].into_iter().chain(pinned));
        self.get(&Vec::from_iter(words.iter().map(String::as_str)))?;
        let script = self.draft().join(tools::QEMU);
        let written = fs::create_dir(self.draft()).and_then(|()| fs::write(&script, QEMU_SCRIPT));
        let made =
            written.and_then(|()| fs::set_permissions(&script, Permissions::from_mode(0o755)));
        made.map_err(|error| Error::Write(script, error))
    }

    /// The newest kernel and its modules, without the boot loader's tools that they depend on.
    fn download_kernel(&self) -> Result<(), Error> {
        let needs = output_of(
            "apt-cache",
            self.command("apt-cache").args(["depends", "linux-image-amd64"]),
        )?;
        let needs = String::from_utf8_lossy(&needs);
        let release =
            needs.lines().find_map(|line| line.trim().strip_prefix("Depends: linux-image-"));
        let release =
            release.ok_or(Error::Failed("the search for a kernel".into(), String::new()))?;
        self.get(&[
            "download",
            &format!("linux-binary-{release}"),
            &format!("linux-modules-{release}"),
        ])
    }

    /// Unpacks what has been downloaded. The folder appears whole or not at all.
    fn unpack_as(&self, folder: &Path) -> Result<(), Error> {
        let (draft, unwritable) = (self.draft(), |error| Error::Write(folder.into(), error));
        for entry in fs::read_dir(self.archives()).map_err(unwritable)? {
            let package = entry.map_err(unwritable)?.path();
            if package.extension().is_some_and(|extension| extension == "deb") {
                output_of("dpkg-deb", Command::new("dpkg-deb").arg("-x").args([&package, &draft]))?;
                fs::remove_file(&package).map_err(unwritable)?;
            }
        }
        // One that is there is damaged.
        _ = fs::remove_dir_all(folder);
        fs::rename(draft, folder).map_err(unwritable)
    }
}

fn configured_mirror() -> Result<String, Error> {
    let mut command = Command::new("apt-get");
    let wanted = output_of("apt-get", command.args(["--print-uris", "update"]))?;
    debian_mirror(&String::from_utf8_lossy(&wanted)).map(String::from).ok_or(Error::NoMirror)
}

/// Debian's archive, among the addresses that apt would fetch. Vendors name their suites after
/// Debian's too, but only Debian has `-updates` and `-backports`, or is simply called `debian`.
fn debian_mirror(addresses: &str) -> Option<&str> {
    const SUITES: [&str; 7] =
        ["bullseye", "bookworm", "trixie", "forky", "sid", "stable", "testing"];
    let mut sources = Vec::new();
    for line in addresses.lines() {
        let source = line.split('\'').nth(1).and_then(|address| address.strip_suffix("/InRelease"));
        let Some((mirror, suite)) = source.and_then(|it| it.split_once("/dists/")) else {
            continue;
        };
        let (base, kind) = suite.split_once('-').unwrap_or((suite, ""));
        if SUITES.contains(&base) && kind != "security" {
            let is_called_debian = mirror.splitn(4, '/').nth(3) == Some("debian");
            sources.push((kind.is_empty(), !is_called_debian, mirror));
        }
    }
    sources.into_iter().min().map(|(.., mirror)| mirror)
}

#[cfg(test)]
mod tests {
    use super::debian_mirror;

    #[test]
    fn debians_archive_is_told_from_its_security_updates_and_from_vendors() {
        let line = |address| format!("'{address}/InRelease' a_file 0\n");
        let others = line("https://a.example/linux/debian/dists/trixie")
            + &line("http://b.example/debian-security/dists/trixie-security");
        let plain = others.clone() + &line("http://c.example/debian/dists/trixie");
        assert_eq!(debian_mirror(&plain), Some("http://c.example/debian"));
        let proxied = others + &line("http://d.example/pool/x/dists/trixie-updates");
        assert_eq!(debian_mirror(&proxied), Some("http://d.example/pool/x"));
        assert_eq!(debian_mirror(&line("http://e.example/ubuntu/dists/noble-updates")), None);
    }
}
