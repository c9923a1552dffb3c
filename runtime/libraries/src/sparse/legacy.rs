//! What programs still use of the API that came before the generic one.

use std::cell::Cell;

use egpusim_cuda::require;
use egpusim_ffi::{Address, Handle, Out, Process, Status as _, entry};
use egpusim_spec::routines::Routine;
use egpusim_spec::routines::sparse::{Axis, Sparse};

use super::{Result, Session, Status, amend, describe, described, destroy};
use crate::queue::pointer;

/// A `cusparseMatDescr_t`. No call that is implemented reads one.
#[derive(Clone, Copy, Default)]
struct Properties {
    kind: u32,
    fill_mode: u32,
    diagonal: u32,
    base: u32,
}

#[entry(cusparseCreateMatDescr)]
fn create(process: &Process, handle: Out<Handle>) -> Result {
    describe(process, handle, Properties::default())
}

#[entry(cusparseDestroyMatDescr)]
fn destroy_properties(process: &Process, handle: Handle) -> Result {
    destroy::<Cell<Properties>>(process, handle)
}

macro_rules! properties {
    ($($field:ident <= $most:literal: $get:ident $set:ident;)*) => {$(
        const _: () = {
            #[entry($get)]
            fn get(process: &Process, handle: Handle) -> u32 {
                described::<Properties>(process, handle).unwrap_or_default().$field
            }

            #[entry($set)]
            fn set(process: &Process, handle: Handle, $field: u32) -> Result {
                Status::NotInitialized.unless(handle != Handle::NULL)?;
                require($field <= $most)?;
                amend(&*process.handles.get(handle)?, |others| Ok(Properties { $field, ..others }))
            }
        };
    )*};
}

properties! {
    kind <= 3: cusparseGetMatType cusparseSetMatType;
    fill_mode <= 1: cusparseGetMatFillMode cusparseSetMatFillMode;
    diagonal <= 1: cusparseGetMatDiagType cusparseSetMatDiagType;
    base <= 1: cusparseGetMatIndexBase cusparseSetMatIndexBase;
}

#[entry(cusparseXcoo2csr(false), cusparseXcsr2coo(true))]
async fn convert(
    process: &Process,
    session: &Session,
    is_compressed: bool,
    (from, entries, size): (Address, i32, i32),
    (to, base): (Address, u32),
) -> Result {
    require(entries >= 0 && size >= 0 && base <= 1)?;
    let from = Axis { at: pointer(from), is_compressed, batch_stride: 0 };
    let (to, entries, size) = (pointer(to), entries as u32, size as u32);
    let routine = Sparse::Convert { from, to, entries, size, is_one_based: base == 1 };
    Ok(session.queue.run(process, Routine::Sparse(routine)).await?)
}
