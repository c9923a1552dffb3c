//! Building and removing the PCIe tunnel: two one-way paths, each with an entry in both routers.

use std::time::Duration;

use egpusim_spec::usb4::Space;
use egpusim_spec::usb4::registers::{PathEntry, adapter, lane, pcie_adapter, router};

use super::Manager;
use super::ring::{self, Address, Patience};
use super::router::{Adapter, Router};
use crate::link::{LinkError, Result};
use crate::{Cause, Note};

// These limits and credit counts are Linux's.
const BONDING_LIMIT: Duration = Duration::from_millis(100);
const CONFIGURATION_LIMIT: Duration = Duration::from_millis(50);
const FEWEST_CREDITS: u32 = 6;
const CREDITS_FOR_EACH_LANE: u32 = 16;
/// The first HopID that a tunnel may use on the cable.
const CABLE_HOP: u8 = 8;

impl Manager {
    /// Gives the number of lanes that it runs on.
    pub async fn open_tunnel(&self) -> Result<u8> {
        let (host, device) = (self.host().await?, self.device()?);
        let (host_end, device_end) = (End::of(host)?, End::of(device)?);
        self.may_have_tunnel.set(true);
        // Whoever had the port before may have left a tunnel, with a running GPU behind it.
        self.ring.write(host_end.switch(), &[0]).await?;
        self.configure(device).await?;
        let lanes = self.bond(host, device).await?;
        // The host's adapter goes last: the tunnel comes up whole, or not at all.
        for end in [device_end, host_end] {
            let credits = self.lane_credits(end.router, lanes).await?;
            let inward =
                PathEntry { out_adapter: end.pcie.number, out_hop: pcie_adapter::HOP, credits };
            let outward = PathEntry {
                out_adapter: end.router.lane.number,
                out_hop: CABLE_HOP,
                credits: pcie_adapter::CREDITS,
            };
            self.ring.write(end.inward_path(), &inward.encode()).await?;
            self.ring.write(end.outward_path(), &outward.encode()).await?;
            self.ring.write(end.switch(), &[pcie_adapter::PATH_ENABLE]).await?;
        }
        Ok(lanes)
    }

    /// Succeeds once the host router holds nothing of a tunnel.
    pub async fn close_tunnel(&self) -> Result<()> {
        if !self.may_have_tunnel.get() {
            return Ok(());
        }
        self.clear(self.host().await?).await?;
        self.may_have_tunnel.set(false);
        if let Some(device) = self.device.take() {
            // An unplugged router has forgotten its half, and the next tunnel overwrites it anyway.
            _ = self.clear(device).await;
        }
        Ok(())
    }

    async fn clear(&self, router: Router) -> Result<()> {
        let end = End::of(router)?;
        self.ring.write(end.switch(), &[0]).await?;
        self.ring.write(end.outward_path(), &[0, 0]).await?;
        self.ring.write(end.inward_path(), &[0, 0]).await
    }

    async fn configure(&self, device: Router) -> Result<()> {
        let control = router::PCIE_TUNNELLING_ON | router::CONFIGURATION_VALID;
        self.ring.write(device.word(router::CONTROL), &[control]).await?;
        let is_ready = |status| status & router::CONFIGURATION_READY != 0;
        if self.wait_for(device.word(router::STATUS), CONFIGURATION_LIMIT, is_ready).await? {
            return Ok(());
        }
        Err(LinkError::new(Cause::TunnelFailed, "the enclosure's router never becomes ready"))
    }

    /// Asks for both lanes, and gives the number that the link then has. One is enough to work.
    async fn bond(&self, host: Router, device: Router) -> Result<u8> {
        let [supported] =
            self.ring.read(host.capability(host.lane, lane::SUPPORTED), Patience::USUAL).await?;
        if lane::SUPPORTED_WIDTHS.get(supported) & lane::BONDED == 0 {
            return Ok(1);
        }
        let dual = lane::TARGET_WIDTH.with(lane::TARGET_DUAL);
        let link = host.capability(host.lane, lane::LINK);
        self.ring.write(device.capability(device.lane, lane::LINK), &[dual]).await?;
        self.ring.write(link, &[dual | lane::BOND]).await?;
        if self.wait_for(link, BONDING_LIMIT, |word| lane::WIDTH.get(word) != lane::SINGLE).await? {
            return Ok(2);
        }
        self.ring.port.note(Note::Saw("the lanes do not bond, so the link runs on one"));
        Ok(1)
    }

    /// What the router asks for, as far as its lane adapter has buffers.
    async fn lane_credits(&self, router: Router, lanes: u8) -> Result<u8> {
        let preferred = router.preferred_credits(&self.ring).await?;
        let buffers = router.at(Space::Adapter, router.lane.number, adapter::BUFFERS);
        let [buffers] = self.ring.read(buffers, Patience::USUAL).await?;
        let room = adapter::TOTAL_BUFFERS.get(buffers).saturating_sub(adapter::CONTROL_BUFFERS);
        if room == 0 {
            let message = format!("{} has no buffers for a tunnel", ring::name(router.route));
            return Err(LinkError::new(Cause::TunnelFailed, message));
        }
        let wanted =
            preferred.unwrap_or(CREDITS_FOR_EACH_LANE * u32::from(lanes)).max(FEWEST_CREDITS);
        Ok(wanted.min(room).min(PathEntry::MAX_CREDITS.into()) as u8)
    }
}

/// One router's half of the tunnel.
#[derive(Clone, Copy)]
struct End {
    router: Router,
    pcie: Adapter,
}

impl End {
    fn of(router: Router) -> Result<Self> {
        let pcie = router.pcie.ok_or_else(|| {
            let message = format!("{} has no PCIe adapter", ring::name(router.route));
            LinkError::new(Cause::IncompatibleDevice, message)
        })?;
        Ok(Self { router, pcie })
    }

    /// The word that turns the PCIe adapter on.
    fn switch(&self) -> Address {
        self.router.capability(self.pcie, 0)
    }

    /// The entry for packets from the cable.
    fn inward_path(&self) -> Address {
        self.router.at(Space::Path, self.router.lane.number, PathEntry::address(CABLE_HOP))
    }

    /// The entry for packets from the PCIe adapter.
    fn outward_path(&self) -> Address {
        self.router.at(Space::Path, self.pcie.number, PathEntry::address(pcie_adapter::HOP))
    }
}
