//! Where allocations lie.

use egpusim_driver::gpu::LARGE_PAGE_BYTES;

use super::{Program, check};

#[test]
fn small_allocations_share_a_block_until_the_last_is_freed() {
    check(async |Program { context, .. }| {
        let context = context.runtime().create_context(0).await?;
        let (first, second) = (context.allocate(1).await?, context.allocate(700).await?);
        assert_eq!(second, first + 512);
        let before = context.vram_use().await?;
        context.free(first).await?;
        assert_eq!(context.vram_use().await?, before);
        context.free(second).await?;
        assert_ne!(context.vram_use().await?, before);
        Ok(())
    });
}

#[test]
fn the_tail_of_a_large_allocation_is_not_shared() {
    check(async |Program { context, .. }| {
        let context = context.runtime().create_context(0).await?;
        let large = context.allocate(LARGE_PAGE_BYTES + 1).await?;
        assert!(!(large..large + 2 * LARGE_PAGE_BYTES).contains(&context.allocate(1).await?));
        Ok(())
    });
}
