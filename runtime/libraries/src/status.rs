//! What the libraries' status codes share.

use std::ffi::CStr;

/// Implements [`egpusim_ffi::Status`] for a library's `Status`, from its answers to the core's errors.
macro_rules! statuses {
    (not_supported: $missing:ident; $($($code:ident)|+ => $status:ident),+; otherwise: $other:ident;) => {
        impl egpusim_ffi::Status for Status {
            fn of(error: &egpusim_cuda::Error) -> Self {
                match error.code {
                    egpusim_cuda::Code::NotSupported => Self::$missing,
                    $($(egpusim_cuda::Code::$code)|+ => Self::$status,)+
                    _ => Self::$other,
                }
            }

            fn number(self) -> u32 {
                self as u32
            }
        }
    };
}

pub(crate) use statuses;

/// The name at `number` in a library's list of its statuses' names.
pub(crate) fn name_of(number: u32, names: &[(u32, &'static CStr)]) -> Option<&'static CStr> {
    names.iter().find(|(known, _)| *known == number).map(|&(_, name)| name)
}
