//! A small code generator for the host's widest vectors. It knows nothing of PTX.
//!
//! ```text
//! Graph --schedule--> a list of nodes --allocate--> Assembler: AVX-512, AVX2 or NEON
//! ```
//!
//! A [`Program`] is one function, made of [`Graph`]s. A graph is straight-line code. It starts with
//! nothing in the host's registers but the [`Pinned`] ones, reads memory as it was at its start, and
//! changes nothing until all its guards have passed. So each is scheduled and given registers by
//! itself, in one pass, and that is why compiling is quick.

mod allocate;
mod arm;
mod assembler;
mod graph;
mod node;
mod program;
mod schedule;
mod target;
mod vector;
mod x86;

pub use graph::Graph;
pub use node::{
    Address, Area, Bank, Cond, Conversion, Count, Float, Int, Label, Outcomes, Pinned, Rounding,
    Value, Width,
};
pub use program::{Program, SPILL_BYTES};
pub use target::Target;
pub use vector::OVERREAD_BYTES;
