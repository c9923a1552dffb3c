//! The channels that exist, as the rest of the GPU sees them.

use std::collections::{BTreeMap, BTreeSet};

use egpusim_spec::nvidia::engine::HostEngine;
use egpusim_spec::nvidia::fifo::{self, CHANNEL_IDS};
use egpusim_spec::nvidia::mmu::Location;
use egpusim_spec::nvidia::rpc::{MAX_CHANNELS, Status};

use super::Context;
use crate::exception::Exception;

/// What a channel is allocated with.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub space: u32,
    pub engine: HostEngine,
    /// A fault stops all the channels that have the same.
    pub group: u32,
    /// A virtual address.
    pub ring: u64,
    pub entries: u32,
    pub userd: Location,
}

#[derive(Clone, Debug)]
struct Slot {
    setup: Setup,
    is_rung: bool,
    has_faulted: bool,
    /// Its task has this while it works.
    context: Option<Context>,
}

#[derive(Clone, Debug, Default)]
pub struct Channels {
    by_token: BTreeMap<u32, Slot>,
    /// Channels that wait for a semaphore in VRAM.
    pub watching_vram: BTreeSet<u32>,
    /// Channels that wait for a semaphore in host memory.
    pub watching_host: BTreeSet<u32>,
    /// For the debugger.
    pub last_exception: Option<Exception>,
}

impl Channels {
    pub fn len(&self) -> usize {
        self.by_token.len()
    }

    /// Gives the new channel's token. With no `id`, it gets the lowest that is free but for 0,
    /// which firmware keeps.
    pub fn open(&mut self, setup: Setup, id: Option<u32>) -> Result<u32, Status> {
        if self.len() == MAX_CHANNELS as usize {
            return Err(Status::InsufficientResources);
        }
        let ids = id.map_or(1..CHANNEL_IDS, |id| id..CHANNEL_IDS.min(id + 1));
        let mut tokens = ids.map(|id| fifo::token(setup.engine.runlist, id));
        let token = tokens.find(|token| !self.by_token.contains_key(token));
        let token = token.ok_or(Status::InvalidArgument)?;
        let context = Some(Context::default());
        self.by_token.insert(token, Slot { setup, is_rung: false, has_faulted: false, context });
        Ok(token)
    }

    pub fn setup(&self, token: u32) -> Option<Setup> {
        self.by_token.get(&token).map(|slot| slot.setup)
    }

    pub(super) fn take_doorbell(&mut self, token: u32) -> bool {
        self.by_token.get_mut(&token).is_some_and(|slot| std::mem::take(&mut slot.is_rung))
    }

    /// Gives a channel that has been rung its context.
    pub(super) fn load(&mut self, token: u32) -> Option<Context> {
        self.by_token.get_mut(&token).filter(|slot| slot.is_rung)?.context.take()
    }

    pub(super) fn save(&mut self, token: u32, context: Context) {
        if let Some(slot) = self.by_token.get_mut(&token) {
            slot.context = Some(context);
        }
    }

    pub fn are_idle(&self) -> bool {
        self.by_token.values().all(|slot| slot.has_faulted || slot.context.is_some())
    }

    /// Whether there is a channel to hear it.
    pub fn ring(&mut self, token: u32) -> bool {
        let Some(slot) = self.by_token.get_mut(&token) else { return false };
        slot.is_rung = !slot.has_faulted;
        slot.is_rung
    }

    pub fn is_watching(&self, token: u32) -> bool {
        self.watching_vram.contains(&token) || self.watching_host.contains(&token)
    }

    /// Forgets the channels that `doomed` picks, and gives their tokens.
    pub fn close(&mut self, doomed: impl Fn(u32) -> bool) -> Vec<u32> {
        let closed = self.by_token.extract_if(.., |&token, _| doomed(token));
        let tokens: Vec<_> = closed.map(|(token, _)| token).collect();
        self.stop_watching(&tokens);
        tokens
    }

    /// Marks every channel in the group of one that has faulted, and gives their tokens.
    pub fn fail(&mut self, culprit: u32, exception: Exception) -> Vec<u32> {
        let group = self.setup(culprit).map(|setup| setup.group);
        self.last_exception = Some(exception);
        let mut victims = Vec::new();
        for (&token, slot) in &mut self.by_token {
            if Some(slot.setup.group) == group {
                slot.has_faulted = true;
                victims.push(token);
            }
        }
        self.stop_watching(&victims);
        victims
    }

    fn stop_watching(&mut self, tokens: &[u32]) {
        for token in tokens {
            self.watching_vram.remove(token);
            self.watching_host.remove(token);
        }
    }
}
