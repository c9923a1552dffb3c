//! Arguments that go together. In an entry point each of these stands for its fields, in order.

use egpusim_cuda::Result;
use egpusim_ffi::{Address, CType, Handle, In, Out, Void};

/// An array and its length.
#[derive(Clone, Copy)]
pub struct List<'a, T> {
    pub first: In<'a, T>,
    pub len: usize,
}

/// Where a call lists handles. The count comes in as the room for them.
#[derive(Clone, Copy)]
pub struct Listing<'a> {
    pub handles: Out<'a, Handle>,
    pub count: Out<'a, usize>,
}

/// Options for assembling and linking.
#[derive(Clone, Copy)]
pub struct JitOptions<'a> {
    pub count: u32,
    pub options: In<'a, u32>,
    pub values: Void<'a>,
}

/// Bytes of memory.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: Address,
    pub bytes: u64,
}

/// How much of a variable to copy, and the `cudaMemcpyKind`.
#[derive(Clone, Copy)]
pub struct Part {
    pub bytes: u64,
    pub offset: u64,
    pub kind: u32,
}

/// A place in an array, in bytes and rows.
#[derive(Clone, Copy)]
pub struct Corner {
    pub array: Handle,
    pub x: u64,
    pub y: u64,
}

impl<T: CType> List<'_, T> {
    pub fn read(self) -> Result<Vec<T>> {
        self.first.array(self.len)
    }
}
