//! The channels that exist, as the rest of the GPU sees them.

use std::collections::{BTreeMap, BTreeSet};

use egpusim_spec::nvidia::mmu::Location;
use egpusim_spec::nvidia::rpc::MAX_CHANNELS;
use egpusim_spec::nvidia::sensors::Engine;

use crate::board::Board;
use crate::fault::Fault;
use crate::records;
use crate::task::TaskId;

/// What a channel is allocated with.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub space: u32,
    /// A virtual address.
    pub ring: u64,
    pub entries: u32,
    pub userd: Location,
}

#[derive(Debug)]
struct Slot {
    setup: Setup,
    is_rung: bool,
    has_faulted: bool,
}

#[derive(Debug, Default)]
pub struct Channels {
    by_token: BTreeMap<u32, Slot>,
    /// Channels that wait for a semaphore in VRAM.
    pub(super) watching_vram: BTreeSet<u32>,
    /// Channels that wait for a semaphore in host memory.
    pub(super) watching_host: BTreeSet<u32>,
    /// For the debugger.
    pub last_fault: Option<Fault>,
}

impl Channels {
    pub fn len(&self) -> usize {
        self.by_token.len()
    }

    /// The new channel's token, if there is room for it.
    pub fn open(&mut self, setup: Setup) -> Option<u32> {
        let token = (1..=MAX_CHANNELS).find(|token| !self.by_token.contains_key(token))?;
        self.by_token.insert(token, Slot { setup, is_rung: false, has_faulted: false });
        Some(token)
    }

    pub(super) fn setup(&self, token: u32) -> Option<Setup> {
        self.by_token.get(&token).map(|slot| slot.setup)
    }

    pub(super) fn take_doorbell(&mut self, token: u32) -> bool {
        self.by_token.get_mut(&token).is_some_and(|slot| std::mem::take(&mut slot.is_rung))
    }
}

impl Board {
    pub fn ring_channel(&mut self, token: u32) {
        self.trace.record(self.now, &records::DOORBELL, &[token.into()]);
        let task = TaskId::Channel(token);
        match self.channels.by_token.get_mut(&token) {
            Some(slot) if slot.has_faulted => {}
            Some(slot) => {
                slot.is_rung = true;
                // The work is taken even if the front end then hangs.
                if self.engines.engine_of(task).is_none() && !self.is_parked(token) {
                    self.assign(task, Some(Engine::Front));
                }
                self.wake(task);
                self.host_changed();
            }
            // A driver that has not noticed a reset yet is not at fault.
            None if !self.registers.wpr2_is_up => {}
            None => {
                self.unsupported(&format!("a doorbell for channel {token:#x}, which is not open"))
            }
        }
    }

    /// Stops and forgets the channels that `doomed` picks.
    pub fn close_channels(&mut self, doomed: impl Fn(u32, &Setup) -> bool) {
        let closed =
            self.channels.by_token.extract_if(.., |&token, slot| doomed(token, &slot.setup));
        let tokens: Vec<_> = closed.map(|(token, _)| token).collect();
        tokens.into_iter().for_each(|token| self.stop_channel(token));
    }

    /// Stops every channel in the address space of one that has faulted.
    pub(super) fn fail_channel(&mut self, token: u32, fault: Fault) {
        let Some(Setup { space, .. }) = self.channels.setup(token) else { return };
        let engine = self.engines.engine_of(TaskId::Channel(token)).unwrap_or(Engine::Front);
        self.report(token, engine, &fault);
        self.channels.last_fault = Some(fault);
        let mut victims = Vec::new();
        for (&token, slot) in &mut self.channels.by_token {
            if slot.setup.space == space {
                slot.has_faulted = true;
                victims.push(token);
            }
        }
        victims.into_iter().for_each(|token| self.stop_channel(token));
    }

    /// Has the channels that wait for a semaphore in VRAM look again.
    pub fn vram_changed(&mut self) {
        while let Some(token) = self.channels.watching_vram.pop_first() {
            self.wake(TaskId::Channel(token));
        }
    }

    /// Has the channels that wait for a semaphore in host memory look again.
    pub(super) fn host_changed(&mut self) {
        while let Some(token) = self.channels.watching_host.pop_first() {
            self.wake(TaskId::Channel(token));
        }
    }

    fn is_parked(&self, token: u32) -> bool {
        self.channels.watching_vram.contains(&token) || self.channels.watching_host.contains(&token)
    }

    fn stop_channel(&mut self, token: u32) {
        self.channels.watching_vram.remove(&token);
        self.channels.watching_host.remove(&token);
        self.stop(TaskId::Channel(token));
    }
}
