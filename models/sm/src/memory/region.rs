//! Bounds-checked access to bytes that several host threads may be using at once.

use std::sync::atomic::{AtomicU8, Ordering};

use zerocopy::FromBytes;

/// VRAM during a slice. Each byte is atomic, so blocks that race get a mix of values, as on a GPU.
#[derive(Clone, Copy)]
pub struct Region<'a>(&'a [AtomicU8]);

impl<'a> Region<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self(<[AtomicU8]>::mut_from_bytes(bytes).expect("bytes have no alignment"))
    }

    /// For compiled code, which makes its own checks.
    #[cfg(feature = "jit")]
    pub(crate) fn start(self) -> *mut u8 {
        self.0.as_ptr().cast_mut().cast()
    }

    pub fn size(self) -> u64 {
        self.0.len() as u64
    }

    /// The `N` bytes at `offset`, as a little-endian number.
    #[inline(always)]
    pub fn load<const N: usize>(self, offset: u64) -> u64 {
        let (bytes, mut value) = (&self.0[offset as usize..][..N], 0);
        for (index, byte) in bytes.iter().enumerate() {
            value |= u64::from(byte.load(Ordering::Relaxed)) << (8 * index);
        }
        value
    }

    #[inline(always)]
    pub(crate) fn store<const N: usize>(self, offset: u64, value: u64) {
        for (index, byte) in self.0[offset as usize..][..N].iter().enumerate() {
            byte.store((value >> (8 * index)) as u8, Ordering::Relaxed);
        }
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
