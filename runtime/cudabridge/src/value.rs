//! C's plain values.

use std::ffi::CString;
use std::time::Duration;

use egpusim_cuda::Error;
use egpusim_ffi::{Answer, EntryPoint, c_struct};

/// A result that is 0 for success, or else -1.
pub(crate) struct Succeeded(pub bool);

impl Answer for Succeeded {
    type C = i32;

    fn refused(_: Error) -> Self {
        Self(false)
    }

    fn into_c(self, _: &EntryPoint) -> i32 {
        if self.0 { 0 } else { -1 }
    }
}

/// `struct timespec`.
#[c_struct]
pub(crate) struct Timespec {
    seconds: i64,
    nanos: i64,
}

impl From<Duration> for Timespec {
    fn from(time: Duration) -> Self {
        Self { seconds: time.as_secs() as i64, nanos: time.subsec_nanos().into() }
    }
}

/// A `char[N]` with as much of `text` as fits.
pub(crate) fn char_array<const N: usize>(text: &str) -> [u8; N] {
    let (mut array, length) = ([0; N], text.floor_char_boundary(N - 1));
    array[..length].copy_from_slice(&text.as_bytes()[..length]);
    array
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}
