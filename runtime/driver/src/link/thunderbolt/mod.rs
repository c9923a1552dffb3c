//! The connection manager: finds the enclosure's router, checks its approval and watches the cable.
//!
//! It manages one device router, straight on the host's first lane adapter.

mod host_interface;
mod ring;
mod router;
mod tunnel;

use std::cell::Cell;
use std::time::Duration;

use egpusim_spec::port::{Bdf, SecurityLevel};
use egpusim_spec::usb4::registers::{self, adapter, lane, operation};
use egpusim_spec::usb4::{Generation, Route, Space, challenge_response};
use ring::{Patience, Ring};
use router::{FIRST_GAP, Router};

use super::{Enclosure, LinkError, LinkEvent, LinkKind, Result};
use crate::{Cause, Note, Port};

/// Linux's limit.
const LANE_UP_LIMIT: Duration = Duration::from_secs(1);
/// Training takes tens of milliseconds, so looking more often than this gains nothing.
const LANE_UP_GAP: Duration = Duration::from_millis(10);
const INTEL: u16 = 0x8086;

pub struct Manager {
    ring: Ring,
    host: Cell<Option<Router>>,
    /// The router that the last detection found.
    device: Cell<Option<Router>>,
    /// Set before the first write of a tunnel, and cleared after the host's last is undone.
    may_have_tunnel: Cell<bool>,
    /// Whether the log already says that the host router is silent.
    silence_noted: Cell<bool>,
}

impl Manager {
    pub fn new(port: Port, host_interface: Option<Bdf>) -> Self {
        Self {
            ring: Ring::new(port, host_interface),
            host: Cell::default(),
            device: Cell::default(),
            may_have_tunnel: Cell::default(),
            silence_noted: Cell::default(),
        }
    }

    pub fn receive(&self, pdf: u8, bytes: &[u8]) -> Option<LinkEvent> {
        self.ring.receive(pdf, bytes)
    }

    pub fn serve_interrupt(&self) -> Vec<LinkEvent> {
        self.ring.serve_interrupt()
    }

    pub async fn detect(&self) -> Result<Enclosure> {
        let ring = &self.ring;
        self.device.set(None);
        let host = self.host().await?;
        let [supported, link] = self.wait_for_lanes(host).await?;
        // The lock is the only bit of that word that can be written.
        ring.write(host.at(Space::Adapter, host.lane.number, adapter::BUFFERS), &[0]).await?;

        let device = Router::probe(ring, Route(host.lane.number.into())).await?;
        let place = [
            registers::router::DEPTH.with(1),
            device.route.0 as u32,
            registers::router::ROUTE_VALID,
        ];
        ring.write(device.word(registers::router::TOPOLOGY), &place).await?;
        let drom = device.read_drom(ring).await?;
        self.device.set(Some(device));

        let generation = Generation::from_code(lane::SPEED.get(link));
        let lanes = 1 + u32::from(lane::SUPPORTED_WIDTHS.get(supported) & lane::BONDED != 0);
        Ok(Enclosure {
            name: format!("{} {}", drom.vendor, drom.name),
            serial: format!("{:016x}", drom.unique_id),
            unique_id: drom.unique_id,
            kind: match (device.version, device.vendor_id) {
                (..registers::router::USB4_V1, _) => LinkKind::Thunderbolt3,
                (..registers::router::USB4_V2, INTEL) => LinkKind::Thunderbolt4,
                (_, INTEL) => LinkKind::Thunderbolt5,
                _ => LinkKind::Usb4,
            },
            megabits_per_second: lanes * generation.map_or(0, Generation::lane_megabits_per_second),
            watts: (drom.supply_watts > 0).then_some(drom.supply_watts.into()),
        })
    }

    async fn host(&self) -> Result<Router> {
        if let Some(host) = self.host.get() {
            return Ok(host);
        }
        let host = Router::probe(&self.ring, Route::HOST).await?;
        self.host.set(Some(host));
        Ok(host)
    }

    fn device(&self) -> Result<Router> {
        let undetected = || LinkError::new(Cause::DeviceNotFound, "no enclosure has been detected");
        self.device.get().ok_or_else(undetected)
    }

    /// Gives the two words of the lane adapter's capability, once the lane is up.
    async fn wait_for_lanes(&self, host: Router) -> Result<[u32; 2]> {
        let up = self.ring.port.poll(LANE_UP_GAP, LANE_UP_LIMIT, async || {
            match self.ring.read(host.capability(host.lane, 0), Patience::USUAL).await {
                Ok([_, link]) if lane::STATE.get(link) != lane::STATE_UP => None,
                outcome => Some(outcome),
            }
        });
        let empty = || LinkError::new(Cause::DeviceNotFound, "nothing is plugged into the port");
        up.await.unwrap_or_else(|| Err(empty()))
    }

    pub async fn authenticate(&self, level: SecurityLevel, enclosure: &Enclosure) -> Result<()> {
        let refuse = |message: String| LinkError::new(Cause::AuthFailed, message);
        let port = &self.ring.port;
        let approval = || {
            let approval = port.platform.approval(port.id, enclosure.unique_id);
            approval.ok_or_else(|| refuse(format!("the owner has not approved {}", enclosure.name)))
        };
        match level {
            SecurityLevel::None => Ok(()),
            SecurityLevel::User => approval().map(drop),
            SecurityLevel::Secure if self.holds_key(&approval()?.key).await? => Ok(()),
            SecurityLevel::Secure => {
                Err(refuse(format!("{} fails the challenge of its key", enclosure.name)))
            }
            SecurityLevel::DpOnly | SecurityLevel::UsbOnly | SecurityLevel::NoPcie => {
                Err(refuse(format!("security level {level} allows no PCIe tunnel")))
            }
        }
    }

    async fn holds_key(&self, key: &[u8; 32]) -> Result<bool> {
        // The platform has no random numbers. The time under the key never repeats, and cannot be
        // foreseen without the key.
        let nanos = self.ring.port.platform.now().as_nanos() as u64;
        let challenge =
            challenge_response(key, &[nanos as u32, (nanos >> 32) as u32, 0, 0, 0, 0, 0, 0]);
        let answer =
            self.device()?.operate(&self.ring, operation::CHALLENGE, 0, &challenge).await?;
        Ok(answer.is_some_and(|words| words.starts_with(&challenge_response(key, &challenge))))
    }

    /// Whether the lanes see a device, trained or not.
    pub async fn has_cable(&self) -> Result<bool> {
        Ok(lane::STATE.get(self.glance().await?) != lane::STATE_UNPLUGGED)
    }

    /// The lanes in use, if the host router answers.
    pub async fn lanes(&self) -> Option<u8> {
        let link = self.glance().await;
        if let (Err(error), false) = (&link, self.silence_noted.replace(link.is_err())) {
            self.ring.port.note(Note::Saw(&error.message));
        }
        let link = link.ok().filter(|&link| lane::STATE.get(link) == lane::STATE_UP)?;
        Some(if lane::WIDTH.get(link) == lane::SINGLE { 1 } else { 2 })
    }

    /// The state of the link, as the host's lane adapter shows it.
    async fn glance(&self) -> Result<u32> {
        let host = self.host().await?;
        let [link] =
            self.ring.read(host.capability(host.lane, lane::LINK), Patience::GLANCE).await?;
        Ok(link)
    }

    /// Waits until a word passes `test`, and says whether it did.
    async fn wait_for(
        &self,
        at: ring::Address,
        limit: Duration,
        test: impl Fn(u32) -> bool,
    ) -> Result<bool> {
        let passed = self.ring.port.poll(FIRST_GAP, limit, async || {
            match self.ring.read(at, Patience::USUAL).await {
                Ok([word]) => test(word).then_some(Ok(true)),
                Err(error) => Some(Err(error)),
            }
        });
        passed.await.unwrap_or(Ok(false))
    }
}
