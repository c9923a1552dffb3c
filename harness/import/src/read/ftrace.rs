//! The Thunderbolt driver's trace events, which show every control packet.

use std::time::Duration;

use super::Log;
use super::kernel::{between, hex};
use crate::event::{Sign, Subject, Symptom};

/// Half of the driver's time-out.
const UNANSWERED_AFTER: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Requests {
    /// When the last request that has no response yet was sent.
    waiting_since: Option<Duration>,
}

impl Requests {
    pub fn read(&mut self, message: &str, log: &mut Log) -> Option<()> {
        let field = |name| between(message, name, &[',', ' ']);
        let (domain, route) = (field("domain=")?.parse().ok()?, hex(field("route=")?)?);
        match (message.split(':').next()?, field("type=")?) {
            // Events of other routers are about what hangs on the enclosure.
            ("tb_event", "TB_CFG_PKG_EVENT") if route == 0 => {
                let is_back = hex(field("unplug=")?)? == 0;
                let sign = if is_back { Sign::LinkBack } else { Symptom::LinkDown.into() };
                log.add(Subject::Router(domain, field("port=")?.parse().ok()?), sign, message);
            }
            ("tb_tx", "TB_CFG_PKG_READ" | "TB_CFG_PKG_WRITE") => {
                let now = log.clock.now();
                let earlier = self.waiting_since.replace(now);
                if earlier.is_some_and(|since| now >= since + UNANSWERED_AFTER) {
                    log.add(Subject::Router(domain, route), Symptom::ControlTimeout, message);
                }
            }
            ("tb_rx" | "tb_event", _) => self.waiting_since = None,
            _ => {}
        }
        Some(())
    }
}
