//! PCI Express links, ports, switches and endpoints.

mod function;

pub use function::{DmaError, Function, Request, Reset, Transfer, TransferId};
