//! Messages for the person who runs the program. They go to standard error, each only once.

use std::collections::BTreeSet;
use std::io::Write;

use egpusim_cuda::{Code, Error};
use parking_lot::Mutex;

use crate::thread;

/// A program that fails in ever new ways must not fill the terminal or the memory.
const MOST_MESSAGES: usize = 200;

/// Writes a line, unless one with the same `topic` has been written.
pub fn once(topic: &str, line: &str) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut said = SAID.lock();
    if said.len() < MOST_MESSAGES && said.insert(topic.to_owned()) {
        always(line);
    }
}

/// Writes a line in one piece. A program may have closed standard error, which is no reason to fail.
pub fn always(line: &str) {
    _ = std::io::stderr().write_all(format!("egpusim: {line}\n").as_bytes());
}

/// The body of a function that is not implemented.
#[doc(hidden)]
pub fn not_supported(name: &str, status: u32) -> u32 {
    once(name, &format!("{name} is not supported"));
    if name.starts_with("cuda") {
        thread::last_error().set(status);
    }
    status
}

/// Gives the particulars of an error whose number alone would leave a person guessing.
pub(crate) fn explain(call: &str, error: &Error) {
    use Code::*;
    let puzzling = matches!(
        error.code,
        NotSupported
            | InvalidPtx
            | InvalidKernelImage
            | NoKernelImageForDevice
            | IllegalAddress
            | MisalignedAddress
            | IllegalInstruction
    );
    if error.cause.is_some() || (puzzling && !error.detail.is_empty()) {
        let text = error.to_string();
        once(&text, &format!("{call}: {text}"));
    }
}
