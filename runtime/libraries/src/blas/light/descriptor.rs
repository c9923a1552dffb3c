//! cuBLASLt's descriptors. Each is a block of memory, ours or the caller's, that holds its attributes.

use std::collections::BTreeMap;
use std::ops::Range;

use egpusim_cuda::require;
use egpusim_ffi::Status as _;
use egpusim_ffi::{Address, Out, entry};
use parking_lot::Mutex;
use zerocopy::IntoBytes;

use crate::blas::{Result, Status};

/// A kind of descriptor: its size in C, and each attribute's number, bytes and first value.
pub(super) struct Kind {
    bytes: usize,
    attributes: &'static [(u32, usize, i64)],
}

#[rustfmt::skip]
pub(super) const OPERATION: Kind = Kind {
    bytes: 256,
    attributes: &[
        (0, 4, 0), (1, 4, 0), (2, 4, 0), (3, 4, 0), (4, 4, 0), (5, 4, 0), (6, 4, 2), (7, 4, 1), (8, 8, 0),
        (10, 8, 0), (11, 8, 0), (12, 8, 0), (13, 8, 0), (14, 8, 0), (15, 4, 0), (16, 4, 0), (17, 8, 0),
        (18, 8, 0), (19, 8, 0), (20, 8, 0), (21, 8, 0), (22, 4, -1), (23, 8, 0), (24, 8, 0), (25, 1, 0),
        (26, 4, -1), (31, 4, 0), (32, 4, 0), (33, 4, 0), (34, 4, 0), (35, 4, 0), (36, 8, 0), (37, 4, 0),
        (38, 8, 0),
    ],
};

#[rustfmt::skip]
pub(super) const LAYOUT: Kind = Kind {
    bytes: 64,
    attributes: &[
        (0, 4, 0), (1, 4, 0), (2, 8, 0), (3, 8, 0), (4, 8, 0), (5, 4, 1), (6, 8, 0), (7, 8, 0), (8, 4, 0),
    ],
};

#[rustfmt::skip]
const PREFERENCE: Kind = Kind {
    bytes: 64,
    attributes: &[
        (0, 4, 0), (1, 8, 0), (3, 4, 7), (5, 4, 256), (6, 4, 256), (7, 4, 256), (8, 4, 256), (9, 4, 0),
        (12, 8, -1),
    ],
};

impl Kind {
    /// Where an attribute lies. They follow each other with no padding.
    fn place(&self, attribute: u32) -> Result<Range<usize>> {
        let index = self.attributes.iter().position(|&(number, ..)| number == attribute);
        let index = index.ok_or(Status::InvalidValue)?;
        let start = self.attributes[..index].iter().map(|&(_, bytes, _)| bytes).sum();
        Ok(start..start + self.attributes[index].1)
    }

    /// An attribute's value, with zeros above it.
    pub fn get(&self, descriptor: Address, attribute: u32) -> Result<i64> {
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
        self.attributes
            .iter()
            .flat_map(bytes)
            .chain(std::iter::repeat(0))
            .take(self.bytes)
            .collect()
    }

    fn init(&self, descriptor: Address, room: usize, given: &[(u32, i64)]) -> Result {
        Status::AllocFailed.unless(room >= self.bytes)?;
        Ok(descriptor.output().set_all(self.filled(given))?)
    }

    fn create(&self, to: Out<Address>, given: &[(u32, i64)]) -> Result {
        let (to, mut bytes) = (to.required()?, self.filled(given));
        let address = Address::of(&mut bytes);
        MADE.lock().insert(address, bytes);
        Ok(to.set(address)?)
    }

    fn set_attribute(
        &self,
        descriptor: Address,
        attribute: u32,
        value: Address,
        bytes: usize,
    ) -> Result {
        let place = self.place(attribute)?;
        require(!descriptor.is_null() && bytes == place.len())?;
        Ok((descriptor + place.start as u64)
            .output()
            .set_all(value.bytes(bytes)?.iter().copied())?)
    }

    fn get_attribute(
        &self,
        descriptor: Address,
        attribute: u32,
        to: Out<u8>,
        room: usize,
        written: Out<usize>,
    ) -> Result {
        let (value, bytes) = (self.get(descriptor, attribute)?, self.place(attribute)?.len());
        require(room == bytes || room == 0 && !written.is_null())?;
        written.set_if_wanted(bytes);
        Ok(to.set_all(value.to_le_bytes().into_iter().take(room))?)
    }
}

/// The descriptors whose memory is ours.
static MADE: Mutex<BTreeMap<Address, Vec<u8>>> = Mutex::new(BTreeMap::new());

#[entry(cublasLtMatmulDescDestroy, cublasLtMatrixLayoutDestroy, cublasLtMatmulPreferenceDestroy)]
fn destroy(descriptor: Address) -> Result {
    Ok(require(descriptor.is_null() || MADE.lock().remove(&descriptor).is_some())?)
}

macro_rules! calls {
    ($kind:ident($($name:ident: $type:ty = $attribute:literal),*): $create:ident $init:ident $set:ident $get:ident) => {
        const _: () = {
            #[entry($create)]
            fn create(to: Out<Address>, $($name: $type),*) -> Result {
                $kind.create(to, &[$(($attribute, $name.into())),*])
            }

            #[entry($init)]
            fn init(descriptor: Address, room: usize, $($name: $type),*) -> Result {
                $kind.init(descriptor, room, &[$(($attribute, $name.into())),*])
            }

            #[entry($set)]
            fn set(descriptor: Address, attribute: u32, value: Address, bytes: usize) -> Result {
                $kind.set_attribute(descriptor, attribute, value, bytes)
            }

            #[entry($get)]
            fn get(descriptor: Address, attribute: u32, to: Out<u8>, room: usize, written: Out<usize>) -> Result {
                $kind.get_attribute(descriptor, attribute, to, room, written)
            }
        };
    };
}

calls! {
    OPERATION(compute: u32 = 0, scale: u32 = 1):
    cublasLtMatmulDescCreate cublasLtMatmulDescInit_internal
    cublasLtMatmulDescSetAttribute cublasLtMatmulDescGetAttribute
}

calls! {
    LAYOUT(kind: u32 = 0, rows: i64 = 2, columns: i64 = 3, leading: i64 = 4):
    cublasLtMatrixLayoutCreate cublasLtMatrixLayoutInit_internal
    cublasLtMatrixLayoutSetAttribute cublasLtMatrixLayoutGetAttribute
}

calls! {
    PREFERENCE():
    cublasLtMatmulPreferenceCreate cublasLtMatmulPreferenceInit_internal
    cublasLtMatmulPreferenceSetAttribute cublasLtMatmulPreferenceGetAttribute
}
