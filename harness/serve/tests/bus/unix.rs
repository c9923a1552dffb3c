//! A Unix socket, and host memory that comes as a file.

use std::fs::{self, File};
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use egpusim_scenario::Scenario;
use egpusim_serve::bus::{Address, Server};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

use crate::client::*;

/// Gives the size, the handle and the file.
fn share(client: &mut Client<UnixStream>, bytes: u64) -> (u64, u32, File) {
    client.send(MAP_SYSMEM_FD, 0, [bytes, 0, 0], &[]);
    let (mut reply, mut control) = ([0; 17], nix::cmsg_space!(RawFd));
    let mut into = [IoSliceMut::new(&mut reply)];
    let message =
        recvmsg::<()>(client.0.as_raw_fd(), &mut into, Some(&mut control), MsgFlags::empty());
    let Some(ControlMessageOwned::ScmRights(numbers)) = message.unwrap().cmsgs().unwrap().next()
    else {
        panic!("no descriptor came");
    };
    let file = File::options().read(true).write(true).open(format!("/dev/fd/{}", numbers[0]));
    let [size, handle] = [1, 9].map(|at| u64::from_le_bytes(*reply[at..].first_chunk().unwrap()));
    (size, handle as u32, file.unwrap())
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux reads shared memory as a file")]
fn memory_comes_as_a_file_that_starts_with_its_addresses() {
    let folder = tempfile::tempdir().unwrap();
    let served = Served::start_at(Address::Unix(folder.path().join("gpu.sock")), "");
    let mut client = served.connect_unix();
    let (size, handle, file) = share(&mut client, 5000);
    let mut head = [0; 32];
    file.read_exact_at(&mut head, 0).unwrap();
    let words = Vec::from_iter(head.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    assert_eq!((size, &words[1..]), (8192, &[8192, 0, 0][..]));
    assert!(words[0] != 0 && words[0].is_multiple_of(4096));

    // These requests reach the memory by its bus address.
    file.write_all_at(b"driver", 8000).unwrap();
    assert_eq!(client.read(SYSMEM_READ, handle, 8000, 6), b"driver");
    client.write(SYSMEM_WRITE, handle, 100, b"server");
    client.call(PING, 0, 0, 0).unwrap();
    file.read_exact_at(&mut head[..6], 100).unwrap();
    assert_eq!(&head[..6], b"server");
    assert!(file.set_len(0).is_err(), "a driver cannot pull pages from under the server");
    assert!(client.call(MAP_SYSMEM_FD, 0, 0, 0).unwrap_err().contains("not between"));
    served.finish();
}

#[test]
fn the_socket_is_private_and_takes_the_place_only_of_a_dead_one() {
    let folder = tempfile::tempdir().unwrap();
    let (path, notes) = (folder.path().join("gpu.sock"), folder.path().join("notes"));
    let refusal = |path: &Path| {
        let (address, scenario) = (Address::Unix(path.into()), Scenario::default());
        let server =
            Server::start(address, &scenario, &Default::default(), None, Default::default());
        server.err().unwrap().to_string()
    };
    fs::write(&notes, "mine").unwrap();
    assert!(refusal(&notes).ends_with("a file that is no socket is there"));
    assert_eq!(fs::read(&notes).unwrap(), b"mine");

    drop(UnixListener::bind(&path).unwrap());
    let served = Served::start_at(Address::Unix(path.clone()), "");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(refusal(&path).ends_with("address in use"));
    assert!(!served.connect_unix().is_warm());
    served.finish();
    assert!(!path.exists());
}

#[test]
fn a_mistyped_port_is_not_taken_for_a_path() {
    for text in ["localhost:6667", "127.0.0.1", "6667", ""] {
        assert!(text.parse::<Address>().is_err(), "{text}");
    }
    for text in ["gpu.sock", "./6667", "/tmp/a:1"] {
        assert_eq!(text.parse::<Address>().unwrap(), Address::Unix(text.into()));
    }
}
