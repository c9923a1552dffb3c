//! The headers, libraries, pkg-config file and CMake package, laid out under a prefix that can be
//! moved afterwards. There are no symbolic links, since a wheel cannot hold any.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};

static HEADERS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../runtime/cudabridge/include");
static PACKAGE_FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/sdk/lib");

/// Made by build.rs.
const FRONT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/front"));
const FRONT_NAMES: [&str; 2] = if cfg!(target_os = "macos") {
    ["libcudabridge.1.dylib", "libcudabridge.dylib"]
} else {
    ["libcudabridge.so.1", "libcudabridge.so"]
};
const REAL_NAME: &str = if cfg!(target_os = "macos") {
    "libegpusim_cuda_library.dylib"
} else {
    "libegpusim_cuda_library.so"
};
const STATIC_NAME: &str = "libcudabridge.a";

/// The prefix that `library` is installed in, if that has the rest.
pub fn installed_around(library: &Path) -> Option<PathBuf> {
    let prefix = library.parent()?.parent()?.canonicalize().ok()?;
    prefix.join("lib/pkgconfig/cudabridge.pc").is_file().then_some(prefix)
}

/// Fills `prefix` from the shared `library`, and from the static one if it lies beside that.
pub fn lay_out(library: &Path, prefix: &Path) -> io::Result<()> {
    let lib = prefix.join("lib");
    for (files, folder) in [(&HEADERS, &prefix.join("include")), (&PACKAGE_FILES, &lib)] {
        fs::create_dir_all(folder)?;
        files.extract(folder)?;
    }
    for name in FRONT_NAMES {
        replace(&lib.join(name), |draft| fs::write(draft, FRONT))?;
    }
    let archive = library.with_file_name(STATIC_NAME);
    if archive.is_file() {
        copy(&archive, &lib.join(STATIC_NAME))?;
    }
    copy(library, &lib.join(REAL_NAME))
}

/// Does nothing if the copy is there already.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let stamp = |path| fs::metadata(path).and_then(|it| Ok((it.len(), it.modified()?)));
    let (length, modified) = stamp(from)?;
    if stamp(to).is_ok_and(|stamp| stamp == (length, modified)) {
        return Ok(());
    }
    replace(to, |draft| {
        fs::copy(from, draft).and_then(|_| File::open(draft)?.set_modified(modified))
    })
}

/// Writing over a library would crash the programs that have it loaded.
fn replace(path: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_extension(format!("new-{}", std::process::id()));
    write(&draft)
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| _ = fs::remove_file(&draft))
}
