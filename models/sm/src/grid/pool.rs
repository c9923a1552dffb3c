//! The storage of finished blocks, which each host thread keeps for its next, of any launch.

use std::cell::RefCell;

use super::block::Block;

const MOST_BLOCKS: usize = 24;
const MOST_BYTES_EACH: usize = 1 << 20;

thread_local! {
    static BLOCKS: RefCell<Vec<Box<Block>>> = const { RefCell::new(Vec::new()) };
}

/// A block that is ready to [start](Block::start).
pub fn take() -> Box<Block> {
    BLOCKS.try_with(|blocks| blocks.borrow_mut().pop()).ok().flatten().unwrap_or_default()
}

/// Takes a block that has finished.
pub fn give(mut block: Box<Block>) {
    if block.bytes() <= MOST_BYTES_EACH {
        block.forget();
        // A program's last kernels may run while its thread's own variables are being dropped.
        _ = BLOCKS.try_with(|blocks| {
            let mut blocks = blocks.borrow_mut();
            if blocks.len() < MOST_BLOCKS {
                blocks.push(block);
            }
        });
    }
}
