//! Plays a driver's recorded accesses into today's models, with the driver absent.
//!
//! Each answer must be the same, and there by the time the driver took it. A trace does not say
//! how long an answer had waited by then, so one that now comes sooner passes.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use egpusim_driver::{Pending, Platform};
use egpusim_scenario::{Folder, Scenario};
use egpusim_sim::{Span, Time};
use egpusim_spec::host::{BusAddr, Placement};
use egpusim_spec::port::PortId;
use egpusim_testbed::bus::{Reply, Request};
use egpusim_testbed::records::{CONCLUDED, INJECTED};
use egpusim_testbed::{Pace, Report, Rig};

use super::memory::{self, Recorded};
use super::{Comparison, Side, Tape, needs_accesses, older};
use crate::access::{Access, fingerprint};
use crate::mappings::{Mapping, Mappings};
use crate::{Class, Entry, Error, Inputs, Reader};

/// Limits on what a trace may ask of this process.
const LONGEST_READ: usize = 64 << 20;
const LONGEST_SILENCE: Span = Span::secs(24 * 3600);

/// Replays on the machine and faults of `scenario`, which is normally the trace's own. An answer
/// may be up to `tolerance` late, and the rest of the trace is then put off by as much.
pub fn into_models(
    trace: Reader,
    scenario: &Scenario,
    tolerance: Span,
) -> Result<Comparison, Error> {
    Ok(play(trace, scenario, tolerance)?.0)
}

/// The same, with what the machine makes of the accesses.
pub(super) fn play(
    mut trace: Reader,
    scenario: &Scenario,
    tolerance: Span,
) -> Result<(Comparison, Report), Error> {
    needs_accesses(&trace)?;
    let scenario = older::as_recorded(&mut trace, scenario)?;
    let mut player = Player::new(trace.inputs(), &scenario, tolerance);
    let mut tape = Tape::until(trace, Some(&CONCLUDED), |entry| {
        entry.kind.class == Class::Access || entry.is(&INJECTED) || entry.is(&CONCLUDED)
    });
    while let Some(entry) = tape.head() {
        match player.play(&entry) {
            Ok(()) => tape.pass(),
            Err(Stop::Diverged(instead)) => tape.diverge(instead),
            Err(Stop::Refused(why)) => {
                return Err(Error::NotReplayable(format!("at {}, {why}", entry.time)));
            }
        }
    }
    Ok((tape.finish()?, player.rig.report()))
}

enum Stop {
    Diverged(Side),
    Refused(&'static str),
}

struct Player {
    rig: Rig,
    platform: Rc<dyn Platform>,
    tolerance: Span,
    is_older: bool,
    /// How far late answers have put the replay behind the trace.
    lag: Span,
    unanswered: BTreeMap<u64, Pending<Vec<u8>>>,
    /// Beside each is what it held in the recorded run.
    mappings: Mappings<Recorded>,
}

impl Player {
    fn new(inputs: &Inputs, scenario: &Scenario, tolerance: Span) -> Self {
        let rig = Rig::new(scenario);
        Self {
            platform: rig.platform(),
            rig,
            tolerance,
            is_older: older::is_older(inputs),
            lag: Span::ZERO,
            unanswered: BTreeMap::new(),
            mappings: Mappings::default(),
        }
    }

    fn play(&mut self, entry: &Entry) -> Result<(), Stop> {
        let (port, due) = (PortId(entry.gpu), entry.time + self.lag);
        if entry.gpu >= self.platform.port_count() {
            return Err(Stop::Refused("it uses a GPU that the machine does not have"));
        }
        if due - self.rig.now() > LONGEST_SILENCE {
            return Err(Stop::Refused("nothing has happened for over a day"));
        }
        let access = Access::decode(entry);
        match access {
            Some(Access::Answer { ticket, .. }) => {
                let asked = self.unanswered.remove(&ticket);
                let data =
                    self.wait(asked.ok_or(Stop::Refused("an answer has no question"))?, due)?;
                return self.check(entry, &Access::Answer { ticket, data: &data });
            }
            Some(Access::Event(_)) => {
                let event = self.wait(self.platform.next_event(port), due)?;
                return self.check(entry, &Access::Event(event));
            }
            Some(Access::DeviceWrite { address, data }) => {
                self.expect_in_memory(port, address, data);
                return Ok(());
            }
            _ => {}
        }
        self.rig.run_paced(Pace::Virtual(due), || false);
        match access {
            Some(access) => self.perform(entry, access),
            None if entry.is(&INJECTED) => self.inject(entry),
            None if entry.is(&CONCLUDED) => self.mappings.0.iter().try_for_each(check_memory),
            None => Err(Stop::Refused("it holds an access that this release does not know")),
        }
    }

    fn perform(&mut self, entry: &Entry, access: Access<'_>) -> Result<(), Stop> {
        let (port, platform) = (PortId(entry.gpu), self.platform.clone());
        match access {
            Access::MmioRead { len, .. } | Access::CpuRead { len, .. } if len > LONGEST_READ => {
                return Err(Stop::Refused("a read is longer than 64 MiB"));
            }
            Access::ConfigWrite { offset, data, .. }
                if data.is_empty() || usize::from(offset % 4) + data.len() > 4 =>
            {
                return Err(Stop::Refused("a configuration write does not lie within one word"));
            }
            Access::ConfigRead { ticket, function, offset } => {
                let word = platform.config_read(port, function, offset);
                self.ask(ticket, Box::pin(async { word.await.to_le_bytes().into() }));
            }
            Access::ConfigWrite { ticket, function, offset, data } => {
                let done = platform.config_write(port, function, offset, data);
                let no_bytes = async {
                    done.await;
                    Vec::new()
                };
                self.ask(ticket, Box::pin(no_bytes));
            }
            Access::MmioRead { ticket, address, len } => {
                self.ask(ticket, platform.mmio_read(port, address, len));
            }
            Access::MmioWrite { address, data } => platform.mmio_write(port, address, data),
            Access::ControlSend { pdf, bytes } => platform.control_send(port, pdf, bytes),
            Access::Note(note) => platform.note(port, note),
            Access::PortInfo(_) => {
                self.check(entry, &Access::PortInfo(platform.port_info(port)))?
            }
            Access::Approval { unique_id, .. } => {
                let approval = platform.approval(port, unique_id);
                self.check(entry, &Access::Approval { unique_id, approval })?;
            }
            other => self.perform_on_memory(entry, other)?,
        }
        Ok(())
    }

    fn perform_on_memory(&mut self, entry: &Entry, access: Access<'_>) -> Result<(), Stop> {
        let port = PortId(entry.gpu);
        match access {
            Access::Map { len, .. } => {
                let address = self.map(port, len)?;
                self.check(entry, &Access::Map { len, address })?;
            }
            Access::Place { address, len, is_writable } => {
                let mapping =
                    memory::blank(len).or(Err(Stop::Refused("it maps too much memory")))?;
                let (pages, range) = (mapping.pages.clone(), 0..len);
                let placement = Placement { address, pages, range, is_writable };
                let placed = self.rig.bus().request(port, Request::DmaPlace(&placement));
                if !matches!(placed, Reply::Mapped(Ok(_))) {
                    return Err(Stop::Refused("it maps memory where none can be"));
                }
                self.mappings.0.insert((port, address), mapping);
            }
            Access::Unmap { address } => {
                if let Some(mapping) = self.mappings.0.remove(&(port, address)) {
                    check_memory((&(port, address), &mapping))?;
                }
                self.platform.dma_unmap(port, address);
            }
            Access::Contents { address, data } | Access::CpuWrite { address, data } => {
                self.expect_in_memory(port, address, data);
                self.platform.dma_write(port, address, data);
            }
            Access::CpuRead { address, len, .. } => {
                let mut data = vec![0; len];
                self.platform.dma_read(port, address, &mut data);
                self.check(entry, &Access::CpuRead { address, len, value: fingerprint(&data) })?;
            }
            Access::Checksum { address, len, .. } => {
                let crc = self.platform.dma_crc32(port, address, len);
                self.check(entry, &Access::Checksum { address, len, crc })?;
            }
            // The testbed's calls into the driver never reach the hardware.
            _ => {}
        }
        Ok(())
    }

    fn ask(&mut self, ticket: u64, answer: Pending<Vec<u8>>) {
        self.unanswered.insert(ticket, answer);
        // The testbed slows down a driver that polls and never sleeps. The trace's times already
        // include that.
        drop(self.platform.sleep(Duration::ZERO));
    }

    fn wait<T>(&mut self, mut pending: Pending<T>, due: Time) -> Result<T, Stop> {
        let (limit, mut is_over) = (due + self.tolerance, false);
        loop {
            if let Poll::Ready(value) =
                pending.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                self.lag += self.rig.now() - due;
                return Ok(value);
            }
            if is_over {
                return Err(Stop::Diverged(Side::Said(format!("nothing has come by {limit}"))));
            }
            let next = self.rig.machine().next_event_time();
            is_over = self.rig.now() >= limit && next.is_none_or(|next| next > limit);
            self.rig.step(limit);
        }
    }

    fn map(&mut self, port: PortId, len: usize) -> Result<Option<BusAddr>, Stop> {
        let mapping = memory::blank(len).or(Err(Stop::Refused("it maps too much memory")))?;
        let address = self.platform.dma_map(port, &mapping.pages, 0..len).ok();
        self.mappings.0.extend(address.map(|at| ((port, at), mapping)));
        Ok(address)
    }

    fn expect_in_memory(&mut self, port: PortId, address: BusAddr, data: &[u8]) {
        if let Some((mapping, part)) = self.mappings.find(port, address, data.len()) {
            mapping.kept.write(part.start, &data[..part.len()]);
        }
    }

    fn inject(&self, entry: &Entry) -> Result<(), Stop> {
        let nowhere = Folder { path: Path::new(""), stored: Some(&[]) };
        let faults = Scenario::parse(&entry.text(), nowhere.path, nowhere).map(|read| read.faults);
        for fault in faults.or(Err(Stop::Refused("it injects an unknown fault")))? {
            let injected = self.rig.inject(entry.gpu, fault.effect);
            injected.or(Err(Stop::Refused("it injects a fault that the machine cannot have")))?;
        }
        Ok(())
    }

    fn check(&self, recorded: &Entry, today: &Access<'_>) -> Result<(), Stop> {
        if Access::decode(recorded).as_ref() == Some(today) {
            return Ok(());
        }
        let mut entry = Entry { time: self.rig.now(), ..recorded.clone() };
        today.encode(|kind, values, bytes| {
            (entry.kind, entry.values, entry.detail) =
                (Rc::new(kind.into()), values.into(), bytes.into());
        });
        if recorded.lacks_revision_of(&entry)
            || self.is_older && older::differs_by_gains(recorded, &entry)
        {
            return Ok(());
        }
        Err(Stop::Diverged(Side::Entry(entry)))
    }
}

/// Catches wrong data that the driver never read for itself.
fn check_memory(
    (&(_, address), mapping): (&(PortId, BusAddr), &Mapping<Recorded>),
) -> Result<(), Stop> {
    let Some((at, today, recorded)) = mapping.kept.first_difference() else { return Ok(()) };
    let address = address + at as u64;
    let text =
        format!("host memory at {address} holds {today:#04x}, where it held {recorded:#04x}");
    Err(Stop::Diverged(Side::Said(text)))
}
