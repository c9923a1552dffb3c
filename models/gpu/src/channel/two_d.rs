//! The 2D class, as far as a watchdog uses it to see that the graphics engine answers.

use egpusim_spec::nvidia::method::two_d::*;

use super::Channel;
use crate::exception::Exception;

impl Channel<'_> {
    pub(super) async fn two_d_method(&self, method: u32, value: u32) -> Result<(), Exception> {
        match method {
            NO_OPERATION | WAIT_FOR_IDLE | SET_NOTIFY_A | SET_NOTIFY_B => {}
            NOTIFY => {
                let address = self.wide_value(SUBCHANNEL, SET_NOTIFY_A, SET_NOTIFY_B);
                let notifier = [self.task.with(|board| board.clock()), 0].map(u64::to_le_bytes);
                self.write(address, notifier.as_flattened()).await?;
                if value != 0 {
                    self.interrupt();
                }
            }
            _ => return Err(self.unsupported(format!("2D method {method:#x}"))),
        }
        Ok(())
    }
}
