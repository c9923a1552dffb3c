//! What the safety manager asks of a running card: sensors, signs of life, and an orderly stop.

use std::rc::Rc;
use std::time::Duration;

use egpusim_spec::host::HostPages;
use egpusim_spec::nvidia::rpc::Function;
use egpusim_spec::nvidia::{control, regs, sensors};
use futures_lite::FutureExt;
use zerocopy::IntoBytes;

use super::gsp::Request;
use super::objects::{self, SUBDEVICE};
use super::ring::SCRATCH_OFFSET;
use super::space::SpaceState;
use super::{
    Area, Direction, Error, Extent, Failure, HostArea, Limits, LocalCard, LocalSpace, Sensors,
    Transfer, User, info,
};
use crate::{Cause, Note};

const SELF_TEST_BYTES: usize = 32;
const FIRST_SENSOR_RETRY: Duration = Duration::from_millis(1);

/// The self-test's address space. It is held in parts, for a whole one would hold the card.
#[derive(Clone)]
pub(super) struct Probe {
    state: Rc<SpaceState>,
    owner: Rc<()>,
}

impl LocalCard {
    /// The longest that the self-test of a new boot takes. Later ones get the heartbeat's time-out.
    pub const SELF_TEST_LIMIT: Duration = Duration::from_secs(1);

    /// One reading, or `None` if the GPU gave no answer. It needs no GSP.
    pub async fn sensors(&self) -> Option<Sensors> {
        let block = self.sensor_block().await?;
        Some(Sensors::new(block, self.hardware.read(regs::VRAM_UTILIZATION).await?))
    }

    /// The same in one round trip, without the memory's utilisation, which only monitors want.
    pub(crate) async fn vital_signs(&self) -> Option<Sensors> {
        Some(Sensors::new(self.sensor_block().await?, 0))
    }

    /// Sets clocks, the power limit and the fan, until the next reset.
    pub async fn set_limits(&self, limits: Limits) -> Result<(), Error> {
        let limits = control::Limits::from(limits.as_clocks(&self.info()));
        let request = objects::control(SUBDEVICE, control::Command::SetLimits, limits.as_bytes());
        let answer = self.try_call(vec![request]).await?;
        answer.map(drop).map_err(|_| Error::invalid("a setting is outside the card's range"))
    }

    /// Gives a new boot the limits that the last one had. One that refuses them runs without.
    pub(crate) async fn restore_limits(&self, limits: Limits) -> Result<(), Failure> {
        let restore = async {
            match self.set_limits(limits).await {
                Err(Error::Invalid(why)) => self.hardware.port.note(Note::Saw(&why)),
                other => other?,
            }
            Ok(())
        };
        self.guard(restore).await
    }

    /// This process, if it has an address space.
    pub fn users(&self) -> Vec<User> {
        let (probe, spaces) = (self.probe.borrow(), self.spaces.borrow());
        let is_probe = |space| probe.as_ref().is_some_and(|it| Rc::ptr_eq(&it.state, space));
        let held = spaces.iter().filter(|space| !is_probe(space)).map(|space| space.vram_bytes());
        let user = |vram_bytes| User { pid: std::process::id(), vram_bytes };
        held.reduce(u64::saturating_add).map(user).into_iter().collect()
    }

    pub(super) async fn sensor_block(&self) -> Option<sensors::Sensors> {
        let bytes = self.hardware.read_block(regs::SENSORS, size_of::<sensors::Sensors>()).await;
        info::sensor_block(&bytes)
    }

    /// A reading for an application, which outlasts a lost completion.
    pub(super) async fn read_sensors(&self) -> Result<Sensors, Error> {
        let probe = async || self.vital_signs().await;
        let reading = self.hardware.port.poll(FIRST_SENSOR_RETRY, Self::RPC_LIMIT, probe);
        let lost = async { Err(self.changed.until(|| self.check().err()).await) };
        match lost.or(async { Ok(reading.await) }).await? {
            Some(sensors) => Ok(sensors),
            None => Err(self.give_up(Failure::off_the_bus()).await),
        }
    }

    /// Makes the GSP answer.
    pub(crate) async fn ping(&self) -> Result<(), Failure> {
        let request = objects::control(SUBDEVICE, control::Command::FlushBus, &[]);
        self.guard(self.call(vec![request])).await.map(drop)
    }

    /// Sends a few bytes to VRAM and back.
    pub(crate) async fn self_test(self: &Rc<Self>) -> Result<(), Failure> {
        let is_first = self.probe.borrow().is_none();
        let limit =
            if is_first { Self::SELF_TEST_LIMIT } else { self.policy.get().heartbeat_timeout() };
        match self.hardware.port.within(limit, self.guard(self.round_trip())).await {
            Some(Ok(true)) => Ok(()),
            Some(Ok(false)) => {
                Err(Failure::new(Cause::DataCorruption, "a test copy came back changed"))
            }
            Some(Err(failure)) => Err(failure),
            None => Err(self.explain_silence(format!("a test copy took over {limit:?}")).await),
        }
    }

    async fn round_trip(self: &Rc<Self>) -> Result<bool, Error> {
        let probe = self.probe.borrow().clone();
        let space = match probe {
            Some(Probe { state, owner }) => LocalSpace { card: self.clone(), state, owner },
            None => self.create_space().await?,
        };
        self.probe.replace(Some(Probe { state: space.state.clone(), owner: space.owner.clone() }));
        let channel = space.channel().await?;
        // The time makes each test differ from what the last one left behind.
        let stamp = self.hardware.port.platform.now().as_nanos();
        let sent = HostPages::new([stamp.to_le_bytes(), (!stamp).to_le_bytes()].concat());
        let received = HostPages::zeroed(SELF_TEST_BYTES);
        for (direction, pages) in [(Direction::Upload, &sent), (Direction::Download, &received)] {
            let host = HostArea::Pageable { pages: pages.clone(), offset: 0, pitch: 0 };
            let device = Area { address: channel.ring.address + SCRATCH_OFFSET, pitch: 0 };
            let extent = Extent::line(SELF_TEST_BYTES as u64);
            channel.checked_transfer(&Transfer { direction, host, device, extent }).await?;
        }
        Ok(*sent.bytes() == *received.bytes())
    }

    /// Whether any submitted work is unfinished.
    pub(crate) fn has_work(&self) -> bool {
        let is_busy =
            |space: &Rc<SpaceState>| space.rings.borrow().iter().any(|ring| !ring.is_idle());
        self.spaces.borrow().iter().any(is_busy)
    }

    /// Waits until no channel is in use, and says whether that came to pass within `limit`.
    pub(crate) async fn drain(&self, limit: Duration) -> bool {
        let is_leased =
            |space: &Rc<SpaceState>| space.rings.borrow().iter().any(|ring| ring.is_leased.get());
        let is_quiet = || !self.has_work() && !self.spaces.borrow().iter().any(is_leased);
        let quiet = self.guard(self.until(|| is_quiet().then_some(Ok(()))));
        self.hardware.port.within(limit, quiet).await.is_some_and(|quiet| quiet.is_ok())
    }

    /// Unloads the GSP, which stops every channel.
    pub(crate) async fn stop(&self) -> Result<(), Failure> {
        let unload = Request { function: Function::Unload, body: vec![0; 8] };
        self.guard(self.call(vec![unload])).await.map(drop)
    }
}
