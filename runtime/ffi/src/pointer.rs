//! The pointers that C callers pass.
//!
//! By passing one, the caller promises what the C API demands: that it is null, or good until the
//! call returns for the type and the length that the call's signature and other arguments give.
//! That promise is what lets [`In`], [`Out`], [`Text`] and [`Void`] be read and written. So safe
//! code can neither make one from a number nor keep one past the call. An [`Address`] is the
//! opposite: a number that anyone can make, and nobody can follow.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::ops::{Add, Deref};

use egpusim_cuda::{ADDRESS_RANGE, Code, DevicePtr, Error, Result};

use crate::CType;

/// A pointer that the host does not follow: an operand on the GPU, or a value to hand back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Address(pub u64);

/// A `void *` whose type, if it is the host's, the call's other arguments give.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Void<'call>(Address, PhantomData<&'call ()>);

/// Where a call puts a result.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<'call, T>(Void<'call>, PhantomData<*mut T>);

/// Where a call finds an argument.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct In<'call, T>(Void<'call>, PhantomData<*const T>);

/// A string that ends in NUL.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text<'call>(Void<'call>);

fn null() -> Error {
    Code::InvalidValue.because("a pointer is null")
}

impl Address {
    /// No memory.
    pub const NULL: Self = Self(0);

    /// The number.
    pub fn value(self) -> u64 {
        self.0
    }

    /// Whether it is zero.
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Whether it is one of the addresses that the CUDA core gives out.
    pub fn is_cuda(self) -> bool {
        ADDRESS_RANGE.contains(&self.0)
    }

    /// As the GPU would use it.
    pub fn on_device(self) -> DevicePtr {
        DevicePtr(self.0)
    }
}

impl Add<u64> for Address {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl<'call> Void<'call> {
    /// What a call that has no such argument passes on.
    pub const NULL: Self = Self(Address::NULL, PhantomData);

    /// One end of a copy in memory of the core's, which holds nothing of Rust's. Null if the address
    /// is any other.
    pub fn of_device(DevicePtr(address): DevicePtr) -> Self {
        if Address(address).is_cuda() { Self(Address(address), PhantomData) } else { Self::NULL }
    }

    /// Further on in the same array or struct. Null stays null.
    pub fn offset(self, bytes: u64) -> Self {
        let moved = self.value().checked_add(bytes).filter(|_| !self.is_null());
        Self(Address(moved.unwrap_or(0)), PhantomData)
    }

    /// The same pointer, for use after the call.
    ///
    /// # Safety
    /// The C API must oblige the caller to keep the memory for as long as the result is followed.
    pub unsafe fn keep(self) -> Void<'static> {
        Void(self.0, PhantomData)
    }

    /// As the argument that the call's other arguments say it points at.
    pub fn input<T>(self) -> In<'call, T> {
        In(self, PhantomData)
    }

    /// As the place for a result of the type that the call's other arguments ask for.
    pub fn output<T>(self) -> Out<'call, T> {
        Out(self, PhantomData)
    }

    /// As the string that the call's other arguments say it is.
    pub fn text(self) -> Text<'call> {
        Text(self)
    }

    /// The bytes that the caller has said are there.
    pub fn bytes(self, len: usize) -> Result<&'call [u8]> {
        if len == 0 {
            return Ok(&[]);
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { std::slice::from_raw_parts(self.element(0)?, len) })
    }

    fn element<T>(self, index: usize) -> Result<*mut T> {
        if self.is_null() { Err(null()) } else { Ok((self.value() as *mut T).wrapping_add(index)) }
    }
}

impl Deref for Void<'_> {
    type Target = Address;

    fn deref(&self) -> &Address {
        &self.0
    }
}

impl<T: Copy> Out<'_, T> {
    /// What a call that has no such argument passes on.
    pub const NULL: Self = Self(Void::NULL, PhantomData);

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
        self.set_at(0, value)
    }

    /// Writes a result that the caller may do without.
    pub fn set_if_wanted(self, value: T) {
        _ = self.set(value);
    }

    /// Fills the start of an array, which the caller has said is long enough.
    pub fn set_all(self, values: impl IntoIterator<Item = T>) -> Result<()> {
        for (index, value) in values.into_iter().enumerate() {
            self.set_at(index, value)?;
        }
        Ok(())
    }

    /// Reads an argument that is also a result, such as an array's length.
    pub fn get(self) -> Result<T>
    where
        T: CType,
    {
        self.0.input().get()
    }

    fn set_at(self, index: usize, value: T) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.element::<T>(index)?.write_unaligned(value) };
        Ok(())
    }
}

impl Out<'_, u8> {
    /// Writes as much of `text` as fits in `capacity` bytes, and a NUL.
    pub fn set_text(self, text: &str, capacity: usize) -> Result<()> {
        let room = capacity.checked_sub(1).ok_or(Code::InvalidValue)?;
        self.set_all(text.bytes().take(room).chain([0]))
    }
}

impl<T: CType> In<'_, T> {
    /// What a call that has no such argument passes on.
    pub const NULL: Self = Self(Void::NULL, PhantomData);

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
        // SAFETY: the caller's promise, and whatever it stored is a valid `CType`.
        Ok(unsafe { self.0.element::<T>(index)?.read_unaligned() })
    }

    /// Reads an array of the length that the caller has given.
    pub fn array(self, len: usize) -> Result<Vec<T>> {
        (0..len).map(|index| self.at(index)).collect()
    }
}

impl<'call> Text<'call> {
    /// The string.
    pub fn get(self) -> Result<Cow<'call, str>> {
        // SAFETY: the caller's promise.
        Ok(unsafe { CStr::from_ptr(self.0.element::<c_char>(0)?) }.to_string_lossy())
    }
}
