//! The types that cross the C boundary, with the layouts that a test holds against NVIDIA's headers.

use crate::{Address, Handle, In, Out, Text, Void};

/// A type as C sees it.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    /// Nothing, or anything that a pointer points at.
    Void,
    /// Of this many bytes.
    Integer(usize),
    /// Of this many bytes.
    Float(usize),
    /// To this.
    Pointer(&'static Layout),
    /// Of this many of these.
    Array(&'static Layout, usize),
    /// Of this many bytes, with each field's name, offset and layout.
    Struct(usize, &'static [(&'static str, usize, Layout)]),
}

/// A type that can be read from a caller's memory. `#[c_struct]` makes a struct one.
///
/// # Safety
/// Whatever a C program can store in the corresponding C type must be a valid value of it.
pub unsafe trait CType: Copy {
    /// How C sees it.
    const LAYOUT: Layout;
}

/// An argument that cannot change a result here, such as a workspace or a wish about caches.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Hint<T>(T);

impl<T> From<T> for Hint<T> {
    fn from(value: T) -> Self {
        Self(value)
    }
}

/// An integer that is an `int` in C, or an `int64_t` under a name that ends in `_64`.
pub type Int = i64;

macro_rules! c_types {
    ($([$($generics:tt)*] $($type:ty),+ => $layout:expr;)*) => {
        $(c_types!(@each [$($generics)*] $layout; $($type),+);)*
    };
    (@each $generics:tt $layout:expr; $($type:ty),+) => {$(c_types!(@one $generics $type, $layout);)+};
    (@one [$($generics:tt)*] $type:ty, $layout:expr) => {
        // SAFETY: these are numbers, pointers that may be null, and arrays of such.
        unsafe impl<$($generics)*> CType for $type {
            const LAYOUT: Layout = $layout;
        }
    };
}

const ANY_POINTER: Layout = Layout::Pointer(&Layout::Void);

c_types! {
    [] () => Layout::Void;
    [] u8, i8, u16, u32, i32, u64, i64, usize, Address, Handle => Layout::Integer(size_of::<Self>());
    [] f32, f64 => Layout::Float(size_of::<Self>());
    [] Text<'_>, Void<'_> => ANY_POINTER;
    [T] *const T => ANY_POINTER;
    [A, R] Option<extern "C" fn(A) -> R> => ANY_POINTER;
    [A, B, C] Option<extern "C" fn(A, B, C)> => ANY_POINTER;
    [T: CType] In<'_, T>, Out<'_, T> => Layout::Pointer(&T::LAYOUT);
    [T: CType] Hint<T> => T::LAYOUT;
    [T: CType, const N: usize] [T; N] => Layout::Array(&T::LAYOUT, N);
}
