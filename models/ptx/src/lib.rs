//! The PTX front end.
//!
//! ```text
//! text -> syntax -> link -> lower, flow -> ir
//! ```
//!
//! A runtime calls [`assemble`] and copies the image to the GPU. The GPU reads the text back and
//! calls [`Program::load`]. `egpusim-sm` runs the [`ir::Kernel`]s.

pub mod float;
mod flow;
pub mod ir;
mod link;
mod lower;
mod program;
mod syntax;

pub use lower::{FRAME_ALIGN, MAX_LOCAL_BYTES};
pub use program::{Program, assemble};
