//! Does a client's jobs on one channel, in order, and answers each when it has ended.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use egpusim_driver::gpu::{Channel, Command, Error, Fence, Space, Transfer};
use egpusim_driver::task::Signal;
use futures_lite::future::zip;

use super::session::Reply;

pub enum Work {
    Submit(Command),
    Transfer(Transfer),
}

#[derive(Default)]
pub struct Worker {
    jobs: Line<Work>,
    fences: Line<Fence>,
}

/// Things that wait their turn, each with the answer that is owed for it.
struct Line<T> {
    waiting: RefCell<VecDeque<(T, Reply)>>,
    is_closed: Cell<bool>,
    changed: Signal,
}

impl Worker {
    pub fn push(&self, work: Work, reply: Reply) {
        self.jobs.push(work, reply);
    }

    /// Gives the channel back once the jobs so far are done.
    pub fn close(&self) {
        self.jobs.close();
    }

    pub async fn run(self: Rc<Self>, space: Space) {
        let feed = async {
            let channel = space.channel().await;
            while let Some((work, reply)) = self.jobs.next().await {
                match &channel {
                    Ok(channel) => self.start(channel, work, reply).await,
                    Err(error) => reply.send(Err::<(), _>(error.clone())),
                }
            }
            self.fences.close();
        };
        let retire = async {
            while let Some((fence, reply)) = self.fences.next().await {
                reply.send(fence.wait().await);
            }
        };
        zip(feed, retire).await;
    }

    async fn start(&self, channel: &Channel, work: Work, reply: Reply) {
        match work {
            Work::Submit(command) => match channel.submit(&command).await {
                Ok(fence) => self.fences.push(fence, reply),
                Err(error) => reply.send(Err::<(), Error>(error)),
            },
            Work::Transfer(transfer) => reply.send(channel.transfer(&transfer).await),
        }
    }
}

impl<T> Line<T> {
    fn push(&self, item: T, reply: Reply) {
        self.waiting.borrow_mut().push_back((item, reply));
        self.changed.notify();
    }

    fn close(&self) {
        self.is_closed.set(true);
        self.changed.notify();
    }

    /// None once it is closed and empty.
    async fn next(&self) -> Option<(T, Reply)> {
        let look = || {
            let next = self.waiting.borrow_mut().pop_front();
            (next.is_some() || self.is_closed.get()).then_some(next)
        };
        self.changed.until(look).await
    }
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        let (waiting, is_closed, changed) = Default::default();
        Self { waiting, is_closed, changed }
    }
}
