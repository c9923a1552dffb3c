//! Bytes with a margin on either side, which compiled code may read and then ignore.

use std::ops::{Deref, DerefMut};

use zerocopy::IntoBytes;

use crate::interpreter::Row;

/// A warp's widest access, and a vector more.
const MARGIN_ROWS: usize = 9;
pub const MARGIN_BYTES: usize = MARGIN_ROWS * size_of::<Row>();

/// It is aligned for the host's vectors.
#[derive(Debug, Default)]
pub struct Padded {
    rows: Vec<Row>,
    bytes: usize,
}

impl Padded {
    /// Makes it so many zeros.
    #[inline]
    pub fn reset(&mut self, bytes: usize) {
        let rows = bytes.div_ceil(size_of::<Row>());
        self.rows.resize(rows + 2 * MARGIN_ROWS, Row::default());
        self.rows[MARGIN_ROWS..][..rows].fill(Row::default());
        self.bytes = bytes;
    }

    /// A pointer to the first byte, through which the margins can be reached too.
    #[cfg(feature = "jit")]
    pub fn start(&mut self) -> *mut u8 {
        self.rows.as_mut_ptr().cast::<u8>().wrapping_add(MARGIN_BYTES)
    }
}

impl Deref for Padded {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.rows.as_bytes().get(MARGIN_BYTES..MARGIN_BYTES + self.bytes).unwrap_or_default()
    }
}

impl DerefMut for Padded {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let bytes = self.rows.as_mut_bytes();
        bytes.get_mut(MARGIN_BYTES..MARGIN_BYTES + self.bytes).unwrap_or_default()
    }
}
