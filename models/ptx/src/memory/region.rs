//! Bounds-checked access to bytes that several host threads may be using at once.
#![allow(unsafe_code)]

use std::marker::PhantomData;

/// VRAM, or a block's shared memory, for as long as it is borrowed.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    start: *mut u8,
    bytes: usize,
    borrow: PhantomData<&'a ()>,
}

// SAFETY: it holds plain bytes and never lends a reference to them. Blocks share it only when
// their kernel has no way to synchronise them, so two threads meet at a byte only in a kernel
// with a data race, which gets a mix of values as it would on a GPU.
unsafe impl Send for Region<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region<'_> {}

impl<'a> Region<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), bytes: bytes.len(), borrow: PhantomData }
    }

    /// Splits `memory` into its VRAM and its MMU, whose page tables may lie in that VRAM.
    pub fn split(memory: &'a mut dyn super::Memory) -> (Self, &'a mut dyn super::Memory) {
        let Region { start, bytes, .. } = Region::new(memory.vram());
        (Self { start, bytes, borrow: PhantomData }, memory)
    }

    /// For compiled code, which makes its own checks.
    pub fn start(self) -> *mut u8 {
        self.start
    }

    pub fn len(self) -> u64 {
        self.bytes as u64
    }

    #[inline(always)]
    fn at<const N: usize>(self, offset: u64) -> *mut [u8; N] {
        assert!(offset < self.len() && N as u64 <= self.len() - offset, "an unchecked access");
        self.start.wrapping_add(offset as usize).cast()
    }

    /// The `N` bytes at `offset`, as a little-endian number.
    #[inline(always)]
    pub fn load<const N: usize>(self, offset: u64) -> u64 {
        let mut value = [0; 8];
        // SAFETY: `at` checked the range, and the bytes are borrowed for `'a`.
        value[..N].copy_from_slice(&unsafe { self.at::<N>(offset).read() });
        u64::from_le_bytes(value)
    }

    #[inline(always)]
    pub fn store<const N: usize>(self, offset: u64, value: u64) {
        let bytes = std::array::from_fn(|index| value.to_le_bytes()[index]);
        // SAFETY: `at` checked the range, and the bytes are borrowed for `'a`.
        unsafe { self.at::<N>(offset).write(bytes) }
    }
}

/// Runs `$body` with `$size`, which is 1, 2, 4 or 8, as the constant `$name`.
macro_rules! with_size {
    ($size:expr, $name:ident => $body:expr) => {
        with_size!($size, $name => $body, 1 2 4)
    };
    ($size:expr, $name:ident => $body:expr, $($small:literal)*) => {
        match $size {
            $($small => {
                const $name: usize = $small;
                $body
            })*
            _ => {
                const $name: usize = 8;
                $body
            }
        }
    };
}
pub(crate) use with_size;
