//! `cudabridge._native`: the shared library's C interfaces, called with the GIL released, and the
//! kernels of `egpusim-kernels`. What they mean to a user is in the Python package beside this.

mod c;
mod context;
mod kernels;
mod library;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::c::CallError;
    #[pymodule_export]
    use crate::context::{Context, Resource};
    #[pymodule_export]
    use crate::kernels::{Launch, map, matmul, random, reduce, reduction_scratch, transpose};
    #[pymodule_export]
    use crate::library::Library;
}
