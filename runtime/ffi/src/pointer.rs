//! The pointers that C callers pass.
//!
//! Only a caller can make one of these, and by passing it promises what the C API demands: that
//! it is null, or good for the call's use of it. That promise is what makes their methods safe.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::ops::Add;

use egpusim_cuda::{Code, DevicePtr, Error, Result};

/// Where a call puts a result.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// Where a call finds an argument.
#[repr(transparent)]
pub struct In<T>(*const T);

/// A string that ends in NUL.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

/// A `void *` or a `CUdeviceptr`: host memory, device memory or a value to hand back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Address(u64);

fn null() -> Error {
    Code::InvalidValue.because("a pointer is null")
}

impl<T> Out<T> {
    /// Whether the caller wants no result.
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Fails if it is null. Check this before work that could not be undone.
    pub fn required(self) -> Result<Self> {
        if self.is_null() { Err(null()) } else { Ok(self) }
    }

    /// Writes the result.
    pub fn set(self, value: T) -> Result<()> {
        self.required()?.set_if_wanted(value);
        Ok(())
    }

    /// Writes a result that the caller may do without.
    pub fn set_if_wanted(self, value: T) {
        if !self.is_null() {
            // SAFETY: the caller's promise.
            unsafe { self.0.write_unaligned(value) }
        }
    }

    /// Fills the start of an array, which the caller has said is long enough.
    pub fn set_all(self, values: impl IntoIterator<Item = T>) -> Result<()> {
        let place = |index| Self(self.required()?.0.wrapping_add(index)).required();
        values.into_iter().enumerate().try_for_each(|(index, value)| place(index)?.set(value))
    }

    /// Reads an argument that is also a result, such as an array's length.
    pub fn get(self) -> Result<T>
    where
        T: Copy,
    {
        In(self.0).get()
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits in `capacity` bytes, and a NUL.
    pub fn set_text(self, text: &str, capacity: usize) -> Result<()> {
        let room = capacity.checked_sub(1).ok_or(Code::InvalidValue)?;
        self.set_all(text.bytes().take(room).chain([0]))
    }
}

impl<T: Copy> In<T> {
    /// Whether the caller gave nothing.
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Reads the argument.
    pub fn get(self) -> Result<T> {
        self.at(0)
    }

    /// Reads one element of an array, which the caller has said is long enough.
    pub fn at(self, index: usize) -> Result<T> {
        if self.is_null() {
            return Err(null());
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    /// Reads an array of the length that the caller has given.
    pub fn array(self, len: usize) -> Result<Vec<T>> {
        (0..len).map(|index| self.at(index)).collect()
    }
}

impl Text {
    /// The string, for the length of the call.
    pub fn get(&self) -> Result<Cow<'_, str>> {
        if self.0.is_null() {
            return Err(null());
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_string_lossy())
    }
}

impl Address {
    /// Memory of ours to hand to the caller, which must then stay where it is.
    pub fn of(bytes: &mut [u8]) -> Self {
        Self(bytes.as_mut_ptr() as u64)
    }

    /// The number.
    pub fn value(self) -> u64 {
        self.0
    }

    /// Whether it is zero.
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// As the GPU would use it.
    pub fn on_device(self) -> DevicePtr {
        DevicePtr(self.0)
    }

    /// As the argument that the call's other arguments say it points at.
    pub fn input<T>(self) -> In<T> {
        In(self.0 as *const T)
    }

    /// As the place for a result of the type that the call's other arguments ask for.
    pub fn output<T>(self) -> Out<T> {
        Out(self.0 as *mut T)
    }

    /// As the string that the call's other arguments say it is.
    pub fn text(self) -> Text {
        Text(self.0 as *const c_char)
    }

    /// The bytes that the caller has said are there, for the length of the call.
    pub fn bytes(&self, len: usize) -> Result<&[u8]> {
        match (self.0, len) {
            (_, 0) => Ok(&[]),
            (0, _) => Err(null()),
            // SAFETY: the caller's promise.
            (start, _) => Ok(unsafe { std::slice::from_raw_parts(start as *const u8, len) }),
        }
    }
}

impl From<DevicePtr> for Address {
    fn from(address: DevicePtr) -> Self {
        Self(address.0)
    }
}

impl Add<u64> for Address {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Clone for In<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}
impl<T> Copy for In<T> {}
