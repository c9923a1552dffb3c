//! The task that feeds one busy stream's work to a GPU channel.
//!
//! Commands run ahead, many at a time. Anything that needs the host (a checked or staged copy, a
//! wait, a host function) starts when all before it has finished, and holds up all after it.

use std::collections::VecDeque;
use std::rc::Rc;

use egpusim_driver::Note;
use egpusim_driver::gpu::{Channel, Command, Fence};
use egpusim_driver::task::Signal;
use futures_lite::FutureExt;

use crate::op::Action;
use crate::stream::StreamKind;
use crate::{Code, Context, HostCall, RegionKind, Result, Stream};

struct Pump<'a> {
    context: &'a Context,
    stream: &'a Stream,
    channel: Option<Channel>,
    /// One for each of the stream's oldest actions that the GPU has.
    fences: VecDeque<Fence>,
}

impl Context {
    /// Makes sure that a task is working on `stream`.
    pub(crate) fn start_pump(&self, stream: &Stream) {
        if self.0.busy_streams.borrow().contains(stream) {
            self.runtime().0.changed.notify();
            return;
        }
        self.0.busy_streams.borrow_mut().push(stream.clone());
        let (context, stream) = (self.clone(), stream.clone());
        self.0.gpu.port().platform.spawn(Box::pin(async move { context.pump(&stream).await }));
    }

    async fn pump(&self, stream: &Stream) {
        let mut pump = Pump { context: self, stream, channel: None, fences: VecDeque::new() };
        let failed = async { Err(self.failed().await) };
        if let Err(error) = failed.or(pump.run()).await {
            stream.0.error.replace(Some(self.fail(error)));
            stream.0.actions.take();
        }
        self.0.busy_streams.borrow_mut().retain(|busy| busy != stream);
        self.runtime().0.changed.notify();
    }
}

impl Pump<'_> {
    async fn run(&mut self) -> Result<()> {
        loop {
            self.retire()?;
            let next = self.stream.0.actions.borrow().get(self.fences.len()).cloned();
            let command = next.as_ref().and_then(|action| self.command_for(action));
            match (next, command, self.fences.front()) {
                (Some(action), Some(command), _) => {
                    self.announce(&action);
                    let fence = self.channel().await?.submit(&command).await?;
                    self.fences.push_back(fence);
                }
                (Some(action), None, None) => {
                    self.announce(&action);
                    self.perform(action).await?;
                    self.finish_oldest();
                }
                (Some(_), None, Some(oldest)) => drop(oldest.wait().await?),
                (None, _, Some(oldest)) => {
                    async { oldest.wait().await.map(drop) }.or(self.more_work()).await?;
                }
                (None, _, None) => return Ok(()),
            }
        }
    }

    fn retire(&mut self) -> Result<()> {
        while let Some(outcome) = self.fences.front().and_then(Fence::outcome) {
            let gpu_time = outcome?;
            self.fences.pop_front();
            if let Some(Action::Record(stamp)) = self.stream.0.actions.borrow().front() {
                stamp.set(gpu_time);
            }
            self.finish_oldest();
        }
        Ok(())
    }

    fn finish_oldest(&self) {
        let queue = &self.stream.0;
        queue.actions.borrow_mut().pop_front();
        queue.finished.set(queue.finished.get() + 1);
        self.context.runtime().0.changed.notify();
    }

    async fn more_work<E>(&self) -> std::result::Result<(), E> {
        let has_more = || self.stream.0.actions.borrow().len() > self.fences.len();
        self.context.runtime().0.changed.until(|| has_more().then_some(Ok(()))).await
    }

    /// The command for an action that the GPU can do with no help.
    fn command_for(&self, action: &Action) -> Option<Command> {
        match action {
            Action::Command(command) => Some(command.clone()),
            Action::Transfer(transfer) => self.context.space().as_command(transfer),
            Action::Record(_) => Some(Command::Timestamp),
            _ => None,
        }
    }

    fn announce(&self, action: &Action) {
        if let Some(work) = action.work().filter(|_| self.stream.0.kind != StreamKind::Own) {
            self.context.0.gpu.port().note(Note::Work(work));
        }
    }

    async fn channel(&mut self) -> Result<&Channel> {
        let channel = match self.channel.take() {
            Some(channel) => channel,
            None => self.context.space().channel().await?,
        };
        Ok(self.channel.insert(channel))
    }

    /// Does an action that has no command.
    async fn perform(&mut self, action: Action) -> Result<()> {
        let runtime = self.context.runtime();
        if !matches!(action, Action::Transfer(_)) {
            // What this waits for may need the channel.
            self.channel = None;
        }
        match action {
            Action::Transfer(transfer) => self.channel().await?.transfer(&transfer).await?,
            Action::Relay(legs) => {
                for (context, transfer) in legs {
                    let context = context.upgrade().ok_or(Code::ContextIsDestroyed)?;
                    context.space().channel().await?.transfer(&transfer).await?;
                }
            }
            Action::HostCopy { to, from, extent } => to.copy_from(&from, extent),
            Action::Wait(point) => self.context.wait(&point).await?,
            Action::HostFunction(token) => {
                let returned = Rc::new((false.into(), Signal::default()));
                let call = HostCall { token, returned: returned.clone() };
                runtime.0.host_calls.borrow_mut().push_back(call);
                returned.1.until(|| returned.0.get().then_some(())).await;
            }
            Action::Free(address) => {
                // It is gone if the application freed it twice.
                if let Ok(region) = runtime.region_at(address, &[RegionKind::Device])
                    && let Some(owner) = region.context()
                {
                    owner.release(region).await?;
                }
            }
            Action::Nothing | Action::Command(_) | Action::Record(_) => {}
        }
        Ok(())
    }
}
