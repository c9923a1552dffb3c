//! The machine's folder: its sockets, and the lock that says whether it is up.
//!
//! The lock dies with its process, so what a killed machine leaves behind blocks nothing.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{self, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::unistd::Pid;

use crate::daemon::Error;

pub(crate) const SOCKET: &str = "machine.sock";
const LOCK: &str = "machine.lock";

/// Where one machine lives. The folder may not exist yet.
#[derive(Clone, Debug)]
pub struct Home(PathBuf);

/// A socket that is listening. Dropping it removes its file.
pub struct Socket {
    pub listener: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl Socket {
    /// Listens at a path of the user's. Takes the place of nothing but a socket whose server has gone.
    pub fn listen(path: &Path) -> io::Result<Self> {
        let path = path::absolute(path)?;
        let name = path.file_name().and_then(|name| name.to_str());
        let (folder, name) = path.parent().zip(name).ok_or(ErrorKind::InvalidFilename)?;
        let folder = Home(folder.into());
        if let Ok(file) = fs::symlink_metadata(&path) {
            if !file.file_type().is_socket() {
                return Err(io::Error::other("a file that is no socket is there"));
            }
            if !folder.dial(name).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
                return Err(ErrorKind::AddrInUse.into());
            }
        }
        folder.listen(name)
    }

    /// False once its file has been removed or replaced, so that nobody can reach it.
    pub fn is_in_place(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|file| file.ino() == self.inode)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.is_in_place() {
            _ = fs::remove_file(&self.path);
        }
    }
}

impl Home {
    /// The folder that `EGPUSIM_HOME` names, or `~/.egpusim`.
    pub fn find() -> Result<Self, Error> {
        Self::at(&egpusim_admin::log::home())
    }

    pub fn at(path: &Path) -> Result<Self, Error> {
        path::absolute(path).map(Self).map_err(|cause| Error::Home { home: path.into(), cause })
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Connects to the socket of this name.
    pub fn dial(&self, name: &str) -> io::Result<UnixStream> {
        self.by_short_path(name, |path| UnixStream::connect(path))
    }

    /// Listens for this user alone, in place of any other socket of this name.
    pub fn listen(&self, name: &str) -> io::Result<Socket> {
        let path = self.0.join(name);
        _ = fs::remove_file(&path);
        let listener = self.by_short_path(name, |path| UnixListener::bind(path))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true)?;
        Ok(Socket { listener, inode: fs::metadata(&path)?.ino(), path })
    }

    /// A socket's address holds about a hundred bytes, so a longer one goes through a link.
    fn by_short_path<T>(&self, name: &str, act: fn(&Path) -> io::Result<T>) -> io::Result<T> {
        let path = self.0.join(name);
        if SocketAddr::from_pathname(&path).is_ok() {
            return act(&path);
        }
        // TMPDIR may be as long.
        let detour = tempfile::tempdir_in("/tmp")?;
        symlink(&self.0, detour.path().join("home"))?;
        act(&detour.path().join("home").join(name))
    }

    /// Makes this process the folder's machine, until the file is closed.
    pub(crate) fn claim(&self) -> Result<File, Error> {
        let open = egpusim_admin::log::create_private(&self.0)
            .and_then(|()| File::create(self.0.join(LOCK)));
        let file = open.map_err(|cause| self.unusable(cause))?;
        match fcntl(&file, FcntlArg::F_SETLK(&whole_file())) {
            Ok(_) => Ok(file),
            Err(Errno::EAGAIN | Errno::EACCES) => Err(Error::AlreadyUp(self.0.clone())),
            Err(errno) => Err(self.unusable(errno.into())),
        }
    }

    /// The machine's process. That process must not ask: closing the file would end its claim.
    pub(crate) fn owner(&self) -> Result<Option<Pid>, Error> {
        let file = match File::open(self.0.join(LOCK)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.map_err(|cause| self.unusable(cause))?,
        };
        let mut lock = whole_file();
        fcntl(&file, FcntlArg::F_GETLK(&mut lock)).map_err(|errno| self.unusable(errno.into()))?;
        Ok((lock.l_type != libc::F_UNLCK as libc::c_short).then(|| Pid::from_raw(lock.l_pid)))
    }

    pub(crate) fn unusable(&self, cause: io::Error) -> Error {
        Error::Home { home: self.0.clone(), cause }
    }
}

/// A POSIX lock, because that kind can be asked who holds it without being taken.
fn whole_file() -> libc::flock {
    let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
    libc::flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 }
}
