//! Messages between the streams of several GPUs: peer copies whose two legs are queued apart.
//!
//! A send downloads its bytes to the host, and a receive uploads them once they are there. Each leg
//! is an ordinary transfer, so it is checked, journalled and recovered as any other.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use egpusim_driver::Work;
use egpusim_driver::gpu::Extent;
use egpusim_spec::host::HostPages;

use crate::context::WeakContext;
use crate::op::Action;
use crate::runtime::zeroed;
use crate::{Code, Context, DevicePtr, Error, Op, Result, Runtime};

/// How far a sender may get ahead on one route. These are the sizes of NCCL's own buffers.
const BUFFERED_BYTES: usize = 4 << 20;
const BUFFERED_MESSAGES: usize = 8;

/// Messages between two members keep their order within a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane(pub u8);

/// Numbered members, and the messages on their way between them. Clones share it.
#[derive(Clone, Default)]
pub struct Exchange(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    members: BTreeMap<usize, WeakContext>,
    /// By sender, receiver and lane.
    routes: BTreeMap<(usize, usize, Lane), VecDeque<HostPages>>,
    abandoned: BTreeSet<usize>,
    /// The error of the first member whose context was seen to have failed.
    failure: Option<Error>,
}

/// One member's piece of stream work.
#[derive(Clone)]
pub(crate) struct Mail {
    exchange: Exchange,
    member: usize,
    errand: Errand,
}

#[derive(Clone)]
enum Errand {
    Send { peers: Vec<usize>, lane: Lane, from: DevicePtr, bytes: u64 },
    Receive { peer: usize, lane: Lane, to: DevicePtr, bytes: u64 },
    Drain,
}

impl Exchange {
    /// Adds a member. If its context fails, so do those of the members that then have to wait.
    pub fn join(&self, member: usize, context: &Context) {
        self.0.borrow_mut().members.insert(member, context.downgrade());
    }

    /// Takes out a member whose work is over. What it has sent can still be received.
    pub fn leave(&self, member: usize) {
        // A failure must not leave with it.
        _ = self.status();
        self.0.borrow_mut().members.remove(&member);
    }

    /// Makes a member's queued work end without being done.
    pub fn abandon(&self, member: usize) {
        let mut state = self.0.borrow_mut();
        state.abandoned.insert(member);
        if let Some(context) = state.members.get(&member).and_then(WeakContext::upgrade) {
            context.runtime().0.changed.notify();
        }
    }

    /// The error of a member that has failed.
    pub fn status(&self) -> Result {
        let State { members, failure, .. } = &mut *self.0.borrow_mut();
        let error_of = |(member, context): (&usize, &WeakContext)| {
            let gone = Err(Code::ContextIsDestroyed.into());
            let error = context.upgrade().map_or(gone, |context| context.status()).err()?;
            Some(Error { detail: format!("on the GPU of rank {member}"), ..error })
        };
        *failure = failure.take().or_else(|| members.iter().find_map(error_of));
        failure.clone().map_or(Ok(()), Err)
    }

    /// Whether a member has failed or abandoned its work.
    pub fn is_broken(&self) -> bool {
        self.status().is_err() || !self.0.borrow().abandoned.is_empty()
    }

    /// Work that sends memory to `peers`, and does not wait for them.
    pub fn send(
        &self,
        member: usize,
        peers: Vec<usize>,
        lane: Lane,
        from: DevicePtr,
        bytes: u64,
    ) -> Op {
        self.op(member, Errand::Send { peers, lane, from, bytes })
    }

    /// Work that waits for the next message from `peer`, and puts it in memory.
    pub fn receive(&self, member: usize, peer: usize, lane: Lane, to: DevicePtr, bytes: u64) -> Op {
        self.op(member, Errand::Receive { peer, lane, to, bytes })
    }

    /// Work that waits until little of what the member has sent is left to be received.
    pub fn drain(&self, member: usize) -> Op {
        self.op(member, Errand::Drain)
    }

    fn op(&self, member: usize, errand: Errand) -> Op {
        Op(Action::Mail(Mail { exchange: self.clone(), member, errand }))
    }
}

impl Mail {
    /// What the host's log calls this.
    pub fn work(&self) -> Option<Work> {
        match self.errand {
            Errand::Send { .. } => Some(Work::Download),
            Errand::Receive { .. } => Some(Work::Upload),
            Errand::Drain => None,
        }
    }

    pub async fn perform(&self, context: &Context) -> Result {
        match self.errand {
            Errand::Send { ref peers, lane, from, bytes } => {
                if self.is_abandoned() {
                    return Ok(());
                }
                let pages = HostPages::new(zeroed(bytes as usize)?);
                let copy =
                    Op::copy(context, pages.clone().into(), from.into(), Extent::line(bytes));
                context.run_own(copy?).await?;
                let routes = &mut self.exchange.0.borrow_mut().routes;
                for &peer in peers {
                    routes.entry((self.member, peer, lane)).or_default().push_back(pages.clone());
                }
                Ok(())
            }
            Errand::Receive { peer, lane, to, bytes } => {
                let route = (peer, self.member, lane);
                let next = |state: &mut State| state.routes.get_mut(&route)?.pop_front();
                let Some(pages) = self.until(context.runtime(), next).await? else { return Ok(()) };
                if pages.len() as u64 != bytes {
                    let why = format!("ranks {peer} and {} disagree on a size", self.member);
                    return Err(Code::IllegalAddress.because(why));
                }
                let copy = Op::copy(context, to.into(), pages.into(), Extent::line(bytes))?;
                context.run_own(copy).await
            }
            Errand::Drain => {
                let is_light = |queue: &VecDeque<HostPages>| {
                    queue.len() <= BUFFERED_MESSAGES
                        && queue.iter().map(HostPages::len).sum::<usize>() <= BUFFERED_BYTES
                };
                let drained = |state: &mut State| {
                    let mut sent = state.routes.iter().filter(|(route, _)| route.0 == self.member);
                    sent.all(|(_, queue)| is_light(queue)).then_some(())
                };
                self.until(context.runtime(), drained).await.map(drop)
            }
        }
    }

    fn is_abandoned(&self) -> bool {
        self.exchange.0.borrow().abandoned.contains(&self.member)
    }

    /// Waits for the other members. Gives nothing if this one abandons its work.
    async fn until<T>(
        &self,
        runtime: &Runtime,
        check: impl Fn(&mut State) -> Option<T>,
    ) -> Result<Option<T>> {
        let _waiting = runtime.0.awaiting_peers.clone();
        let outcome = || {
            if self.is_abandoned() {
                return Some(Ok(None));
            }
            let found = check(&mut self.exchange.0.borrow_mut());
            found.map(|found| Ok(Some(found))).or_else(|| self.exchange.status().err().map(Err))
        };
        runtime.0.changed.until(outcome).await
    }
}

impl Runtime {
    /// Whether a stream waits for a message, which another thread may have yet to queue.
    pub fn awaits_peer(&self) -> bool {
        Rc::strong_count(&self.0.awaiting_peers) > 1
    }
}
