//! The trace file, which docs/traces.md lays out: a signature, the inputs, then compressed blocks
//! of entries. Every part after the signature is a frame that can be checked on its own.

mod frame;
mod inputs;
mod read;
mod write;

pub use inputs::Inputs;
pub use read::{Ending, Reader};
pub use write::Writer;

/// The line ends show up a file that was copied as text.
const SIGNATURE: [u8; 12] = *b"\x89egpusim\r\n\x1a\n";
const VERSION: u32 = 1;

/// Opens the declaration of a kind. Any other tag is the number of a declared kind, from 1.
const DECLARATION: u64 = 0;

/// The most that a block may inflate to, and so the most memory that a reader gives one.
const LARGEST_BLOCK: usize = 32 << 20;
const MOST_KINDS: usize = 4096;
const MOST_FIELDS: usize = 32;
const LONGEST_NAME: usize = 128;

/// Keeps small steps back in time small: packets are recorded with the time they will arrive.
fn zigzag(step: u64) -> u64 {
    step << 1 ^ (step.cast_signed() >> 63).cast_unsigned()
}

fn unzigzag(code: u64) -> u64 {
    code >> 1 ^ (code & 1).wrapping_neg()
}
