//! cuBLASLt's descriptors. Each is a block of memory, ours or the caller's, that holds its attributes.

use std::collections::BTreeMap;
use std::ops::Range;

use egpusim_cuda::require;
use egpusim_ffi::{Address, Out, Status as _, Void, entry};
use parking_lot::Mutex;
use zerocopy::IntoBytes;

use crate::blas::{Result, Status};

/// A kind of descriptor: its size in C, and each attribute's number, bytes and first value.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    bytes: usize,
    attributes: &'static [(u32, usize, i64)],
}

/// Declares a kind and its attributes, as `NAME = number: bytes, first value`.
macro_rules! kind {
    ($kind:ident of $size:literal bytes: $($name:ident = $number:literal: $bytes:literal, $first:expr;)*) => {
        $(pub(super) const $name: u32 = $number;)*
        pub(super) const $kind: Kind = Kind { bytes: $size, attributes: &[$(($name, $bytes, $first)),*] };
    };
}

pub(super) const CUBLAS_FILL_MODE_FULL: i64 = 2;

kind! {
    OPERATION of 256 bytes:
    CUBLASLT_MATMUL_DESC_COMPUTE_TYPE = 0: 4, 0;
    CUBLASLT_MATMUL_DESC_SCALE_TYPE = 1: 4, 0;
    CUBLASLT_MATMUL_DESC_POINTER_MODE = 2: 4, 0;
    CUBLASLT_MATMUL_DESC_TRANSA = 3: 4, 0;
    CUBLASLT_MATMUL_DESC_TRANSB = 4: 4, 0;
    CUBLASLT_MATMUL_DESC_TRANSC = 5: 4, 0;
    CUBLASLT_MATMUL_DESC_FILL_MODE = 6: 4, CUBLAS_FILL_MODE_FULL;
    CUBLASLT_MATMUL_DESC_EPILOGUE = 7: 4, 1;
    CUBLASLT_MATMUL_DESC_BIAS_POINTER = 8: 8, 0;
    CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE = 10: 8, 0;
    CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER = 11: 8, 0;
    CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD = 12: 8, 0;
    CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE = 13: 8, 0;
    CUBLASLT_MATMUL_DESC_ALPHA_VECTOR_BATCH_STRIDE = 14: 8, 0;
    CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET = 15: 4, 0;
    UNNAMED_16 = 16: 4, 0;
    CUBLASLT_MATMUL_DESC_A_SCALE_POINTER = 17: 8, 0;
    CUBLASLT_MATMUL_DESC_B_SCALE_POINTER = 18: 8, 0;
    CUBLASLT_MATMUL_DESC_C_SCALE_POINTER = 19: 8, 0;
    CUBLASLT_MATMUL_DESC_D_SCALE_POINTER = 20: 8, 0;
    CUBLASLT_MATMUL_DESC_AMAX_D_POINTER = 21: 8, 0;
    CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE = 22: 4, -1;
    CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_POINTER = 23: 8, 0;
    CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_AMAX_POINTER = 24: 8, 0;
    CUBLASLT_MATMUL_DESC_FAST_ACCUM = 25: 1, 0;
    CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE = 26: 4, -1;
    CUBLASLT_MATMUL_DESC_A_SCALE_MODE = 31: 4, 0;
    CUBLASLT_MATMUL_DESC_B_SCALE_MODE = 32: 4, 0;
    CUBLASLT_MATMUL_DESC_C_SCALE_MODE = 33: 4, 0;
    CUBLASLT_MATMUL_DESC_D_SCALE_MODE = 34: 4, 0;
    CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_MODE = 35: 4, 0;
    CUBLASLT_MATMUL_DESC_D_OUT_SCALE_POINTER = 36: 8, 0;
    CUBLASLT_MATMUL_DESC_D_OUT_SCALE_MODE = 37: 4, 0;
    CUBLASLT_MATMUL_DESC_EMULATION_DESCRIPTOR = 38: 8, 0;
}

kind! {
    LAYOUT of 64 bytes:
    CUBLASLT_MATRIX_LAYOUT_TYPE = 0: 4, 0;
    CUBLASLT_MATRIX_LAYOUT_ORDER = 1: 4, 0;
    CUBLASLT_MATRIX_LAYOUT_ROWS = 2: 8, 0;
    CUBLASLT_MATRIX_LAYOUT_COLS = 3: 8, 0;
    CUBLASLT_MATRIX_LAYOUT_LD = 4: 8, 0;
    CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = 5: 4, 1;
    CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6: 8, 0;
    CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET = 7: 8, 0;
    CUBLASLT_MATRIX_LAYOUT_BATCH_MODE = 8: 4, 0;
}

kind! {
    PREFERENCE of 64 bytes:
    CUBLASLT_MATMUL_PREF_SEARCH_MODE = 0: 4, 0;
    CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1: 8, 0;
    CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3: 4, 7;
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5: 4, 256;
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES = 6: 4, 256;
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES = 7: 4, 256;
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES = 8: 4, 256;
    CUBLASLT_MATMUL_PREF_MAX_WAVES_COUNT = 9: 4, 0;
    CUBLASLT_MATMUL_PREF_IMPL_MASK = 12: 8, -1;
}

impl Kind {
    /// Where an attribute lies. They follow each other with no padding.
    fn place(&self, attribute: u32) -> Result<Range<usize>> {
        let index = self.attributes.iter().position(|&(number, ..)| number == attribute);
        let index = index.ok_or(Status::InvalidValue)?;
        let start = self.attributes[..index].iter().map(|&(_, bytes, _)| bytes).sum();
        Ok(start..start + self.attributes[index].1)
    }

    /// An attribute's value, with zeros above it.
    pub fn get(&self, descriptor: Void, attribute: u32) -> Result<i64> {
        let (place, mut value) = (self.place(attribute)?, 0i64);
        value.as_mut_bytes()[..place.len()].copy_from_slice(&descriptor.bytes(place.end)?[place]);
        Ok(value)
    }

    /// A new descriptor's bytes, with some attributes other than their first values.
    fn filled(&self, given: &[(u32, i64)]) -> Vec<u8> {
        let bytes = |&(number, bytes, first): &(u32, usize, i64)| {
            let value = given.iter().find(|given| given.0 == number).map_or(first, |given| given.1);
            value.to_le_bytes().into_iter().take(bytes)
        };
        let attributes = self.attributes.iter().flat_map(bytes);
        attributes.chain(std::iter::repeat(0)).take(self.bytes).collect()
    }

    fn init(&self, descriptor: Void, room: usize, given: &[(u32, i64)]) -> Result {
        Status::AllocFailed.unless(room >= self.bytes)?;
        Ok(descriptor.output().set_all(self.filled(given))?)
    }

    fn create(&self, to: Out<Address>, given: &[(u32, i64)]) -> Result {
        let (to, mut bytes) = (to.required()?, self.filled(given));
        let address = Address(bytes.as_mut_ptr() as u64);
        MADE.lock().insert(address, bytes);
        Ok(to.set(address)?)
    }
}

/// The descriptors whose memory is ours.
static MADE: Mutex<BTreeMap<Address, Vec<u8>>> = Mutex::new(BTreeMap::new());

#[entry(cublasLtMatmulDescDestroy, cublasLtMatrixLayoutDestroy, cublasLtMatmulPreferenceDestroy)]
fn destroy(descriptor: Void) -> Result {
    Ok(require(descriptor.is_null() || MADE.lock().remove(&*descriptor).is_some())?)
}

#[entry(cublasLtMatmulDescCreate)]
fn create_operation(to: Out<Address>, compute: u32, scale: u32) -> Result {
    OPERATION.create(to, &[(0, compute.into()), (1, scale.into())])
}

#[entry(cublasLtMatmulDescInit_internal)]
fn init_operation(descriptor: Void, room: usize, compute: u32, scale: u32) -> Result {
    OPERATION.init(descriptor, room, &[(0, compute.into()), (1, scale.into())])
}

#[entry(cublasLtMatrixLayoutCreate)]
fn create_layout(to: Out<Address>, kind: u32, [rows, columns, ld]: [i64; 3]) -> Result {
    LAYOUT.create(to, &[(0, kind.into()), (2, rows), (3, columns), (4, ld)])
}

#[entry(cublasLtMatrixLayoutInit_internal)]
fn init_layout(descriptor: Void, room: usize, kind: u32, [rows, columns, ld]: [i64; 3]) -> Result {
    LAYOUT.init(descriptor, room, &[(0, kind.into()), (2, rows), (3, columns), (4, ld)])
}

#[entry(cublasLtMatmulPreferenceCreate)]
fn create_preference(to: Out<Address>) -> Result {
    PREFERENCE.create(to, &[])
}

#[entry(cublasLtMatmulPreferenceInit_internal)]
fn init_preference(descriptor: Void, room: usize) -> Result {
    PREFERENCE.init(descriptor, room, &[])
}

#[entry(cublasLtMatmulDescSetAttribute(OPERATION), cublasLtMatrixLayoutSetAttribute(LAYOUT))]
#[entry(cublasLtMatmulPreferenceSetAttribute(PREFERENCE))]
fn set(kind: Kind, descriptor: Void, attribute: u32, value: Void, bytes: usize) -> Result {
    let place = kind.place(attribute)?;
    require(!descriptor.is_null() && bytes == place.len())?;
    let to = descriptor.offset(place.start as u64).output();
    Ok(to.set_all(value.bytes(bytes)?.iter().copied())?)
}

#[entry(cublasLtMatmulDescGetAttribute(OPERATION), cublasLtMatrixLayoutGetAttribute(LAYOUT))]
#[entry(cublasLtMatmulPreferenceGetAttribute(PREFERENCE))]
fn get(kind: Kind, from: Void, which: u32, to: Out<u8>, room: usize, len: Out<usize>) -> Result {
    let (value, bytes) = (kind.get(from, which)?, kind.place(which)?.len());
    require(room == bytes || room == 0 && !len.is_null())?;
    len.set_if_wanted(bytes);
    Ok(to.set_all(value.to_le_bytes().into_iter().take(room))?)
}
