//! Clears freed VRAM before anyone gets it again, as NVIDIA's driver does with a copy engine.
//!
//! Only a card that several processes share needs it.

use std::ops::Range;
use std::rc::Rc;

use super::space::Backing;
use super::{Area, Command, Error, Extent, Failure, LARGE_PAGE_BYTES, LocalCard, LocalSpace};
use crate::Cause;

/// Where the scrubber's address space shows all of VRAM.
const WINDOW: u64 = 1 << 44;

impl LocalCard {
    /// Clears all VRAM that is freed from now on.
    pub(super) async fn start_scrubber(self: Rc<Self>) -> Result<(), Error> {
        if self.vram.borrow().dirty.is_some() {
            return Ok(());
        }
        let space = self.create_space().await?;
        // The channel is made now, so that scrubbing needs no memory.
        space.channel().await?;
        // Another caller may have got there meanwhile.
        if self.vram.borrow().dirty.is_none() {
            let bytes = self.info().vram_bytes & !(LARGE_PAGE_BYTES - 1);
            space.map(WINDOW, bytes, Backing::Window)?;
            self.vram.borrow_mut().dirty.get_or_insert_default();
            self.hardware.port.platform.spawn(Box::pin(self.clone().scrub(space)));
        }
        Ok(())
    }

    async fn scrub(self: Rc<Self>, space: LocalSpace) {
        let error = loop {
            if let Err(error) = self.scrub_next(&space).await {
                break error;
            }
        };
        if self.check().is_ok() {
            let detail = format!("freed VRAM cannot be cleared: {error}");
            self.report(Failure::new(Cause::DataCorruption, detail));
        }
    }

    async fn scrub_next(&self, space: &LocalSpace) -> Result<(), Error> {
        let oldest = || self.vram.borrow().dirty.as_ref()?.front().cloned();
        let Range { start, end } =
            self.changed.until(|| self.check().map(|()| oldest()).transpose()).await?;
        let (to, extent) = (Area { address: WINDOW + start, pitch: 0 }, Extent::line(end - start));
        let fill = Command::Fill { to, extent, value: 0, element_bytes: 4 };
        space.channel().await?.submit(&fill).await?.wait().await?;
        self.vram.borrow_mut().release_oldest_dirty();
        self.declare_claim();
        self.changed.notify();
        Ok(())
    }
}
