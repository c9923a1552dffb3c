//! What the C interfaces share: one machine for each process, calls that block on it from any
//! thread, contexts, handles and the caller's memory. It knows the machine only as a [`Machine`].
//!
//! ```text
//! #[entry(cuStreamSynchronize, cudaStreamSynchronize, _ptsz)]
//! async fn synchronize(process: &Process, stream: Handle) -> Result<()> {
//!     let (context, stream) = process.stream(stream).await?;
//!     context.synchronize_stream(&stream).await
//! }
//! ```
//!
//! The name that was called decides the rest: a `cu` call needs `cuInit` and a current context, a
//! `cuda` call makes its own and sets the last error, and `_ptsz` or `_ptds` changes stream 0.
//! Other threads' calls run at every `await`, so hold no `RefCell` borrow across one.
#![allow(unsafe_code, reason = "this is the C boundary")]

// The macros name this crate as others do.
extern crate self as egpusim_ffi;

mod answer;
mod c_type;
mod call;
mod callbacks;
mod contexts;
mod ending;
mod entry_point;
pub mod fatbin;
mod handles;
mod host_memory;
pub mod last_error;
pub mod log;
mod machine;
mod output;
mod pacer;
mod pointer;
mod process;
mod status;
mod thread;
mod world;

pub use answer::{Answer, Failed, Plain};
pub use c_type::{CType, Hint, Int, Layout};
pub use call::{call, call_async, call_at_once, call_plain, refuse, with_machine};
pub use contexts::{ContextSlot, EventObject, StreamObject};
pub use egpusim_ffi_macros::{c_struct, entry, unsupported};
pub use ending::NotReplaced;
pub use ending::{fatal, on_exit, replace_machine};
pub use entry_point::{EntryPoint, Library};
pub use handles::{Handle, Handles, Lookup, Object};
pub use machine::{Connect, Ending, Machine, Start, Trouble, install};
pub use pointer::{Address, In, Out, Text, Void};
pub use process::Process;
pub use status::{Failure, Status};
pub use thread::spawn as spawn_thread;
#[doc(hidden)]
pub use {entry_point::ENTRY_POINTS, linkme};
