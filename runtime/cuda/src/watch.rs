//! Holding a stream until a word of memory has a value. The host polls for it.

use std::time::Duration;

use egpusim_driver::gpu::Space;

use crate::op::Action;
use crate::pump::read;
use crate::{Code, Context, DevicePtr, Op, Result};

/// Guessed: the wait between looks doubles from the first of these to the second.
const FIRST_GAP: Duration = Duration::from_micros(2);
const LONGEST_GAP: Duration = Duration::from_millis(1);

/// What a word must come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
pub enum Condition {
    /// Counting round the circle, it is not behind the value.
    AtLeast,
    /// It is the value.
    Equal,
    /// It has one of the value's bits.
    And,
    /// Some bit is clear in both.
    Nor,
}

#[derive(Clone, Copy)]
pub(crate) struct Watch {
    address: DevicePtr,
    bytes: u64,
    condition: Condition,
    value: u64,
}

impl Watch {
    fn is_met(&self, bytes: &[u8]) -> bool {
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let unused_bits = 64 - 8 * self.bytes;
        match self.condition {
            Condition::AtLeast => (word.wrapping_sub(self.value) << unused_bits).cast_signed() >= 0,
            Condition::Equal => word == self.value,
            Condition::And => word & self.value != 0,
            Condition::Nor => !(word | self.value) << unused_bits != 0,
        }
    }

    pub async fn wait(&self, context: &Context, space: &Space) -> Result {
        let mut gap = FIRST_GAP;
        loop {
            space.check()?;
            let region = context.runtime().region_holding(self.address, self.bytes)?;
            let is_on_device = region.host.is_none();
            let (pages, start) = match region.host {
                Some(pages) => (pages, (self.address.0 - region.address.0) as usize),
                None => (read(&space.channel().await?, self.address, self.bytes).await?, 0),
            };
            if self.is_met(&pages.part(start..start + self.bytes as usize)) {
                if is_on_device {
                    // The stream's later work may rely on whatever wrote it.
                    context.log_seen(self.address, &pages.bytes());
                }
                return Ok(());
            }
            context.runtime().sleep(gap).await;
            gap = LONGEST_GAP.min(gap * 2);
        }
    }
}

impl Op {
    /// Describes a wait for the word of four or eight `bytes` at `address`.
    pub fn watch(
        context: &Context,
        address: DevicePtr,
        bytes: u64,
        condition: Condition,
        value: u64,
    ) -> Result<Op> {
        let region = context.runtime().region_holding(address, bytes)?;
        let is_reached = region.host.is_some() || region.owner.is(&context.0);
        if !matches!(bytes, 4 | 8) || !address.0.is_multiple_of(bytes) || !is_reached {
            return Err(Code::InvalidValue.because("that is not an aligned word of this context"));
        }
        Ok(Op(Action::Watch(Watch { address, bytes, condition, value })))
    }
}
