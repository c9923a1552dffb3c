//! A piece of stream work, as plain data. Queues, graphs and the recovery journal all hold these.

use std::any::Any;
use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use egpusim_driver::Work;
use egpusim_driver::gpu::{Command, Direction, Extent, Transfer};

use crate::context::WeakContext;
use crate::copy::HostRows;
use crate::exchange::Mail;
use crate::watch::Watch;
use crate::{DevicePtr, Kernel, Point};

/// Work whose arguments have been checked, ready for [`crate::Context::enqueue`].
#[derive(Clone)]
pub struct Op(pub(crate) Action);

#[derive(Clone)]
pub(crate) enum Action {
    /// Only takes its place in the stream's order.
    Nothing,
    /// Work that the GPU does alone.
    Command(Command),
    Kernel(Rc<Kernel>),
    /// A copy over the link.
    Transfer(Transfer),
    /// Work on other contexts' memory, such as the two legs of a peer copy, each done by its own.
    Relay(Vec<(WeakContext, Op)>),
    /// One leg of a copy whose other leg is in another GPU's stream.
    Mail(Mail),
    /// A copy that the CPU makes.
    HostCopy {
        to: HostRows,
        from: HostRows,
        extent: Extent,
    },
    /// A memset of pinned memory, which the CPU makes. The pattern is the same in every word.
    HostFill {
        to: HostRows,
        pattern: [u8; 4],
        extent: Extent,
    },
    /// Notes the GPU's clock.
    Record(Rc<Cell<Duration>>),
    Wait(Point),
    Watch(Watch),
    /// Keeps something alive until the stream gets here.
    Hold(Rc<dyn Any>),
    /// The program's function, which is dropped if the stream fails.
    HostFunction(Rc<dyn Any>),
    /// The program's function, which is told if the stream fails.
    Callback(Rc<dyn Any>),
    Free(DevicePtr),
    /// Several, one after another. They are taken apart when they are queued.
    Sequence(Rc<[Op]>),
}

impl Op {
    /// Work that only takes its place in the stream's order.
    pub fn nothing() -> Self {
        Self(Action::Nothing)
    }

    /// Holds the stream until a [`crate::HostCall`] of `function` has been taken and dropped. There
    /// is no call after the context has failed.
    pub fn host_function(function: impl Any) -> Self {
        Self(Action::HostFunction(Rc::new(function)))
    }

    /// As [`Self::host_function`], but there is exactly one call, which has the error if need be.
    pub fn stream_callback(function: impl Any) -> Self {
        Self(Action::Callback(Rc::new(function)))
    }

    /// A library call's work, which the GPU does with a built-in command.
    pub fn routine(encoded: Vec<u8>) -> Self {
        Command::Routine(encoded.into()).into()
    }

    /// Several pieces of work as one, such as the slices of a 3D copy.
    pub fn sequence(ops: impl IntoIterator<Item = Self>) -> Self {
        Self(Action::Sequence(ops.into_iter().collect()))
    }

    /// The launch that this is, if it is one.
    pub fn kernel(&self) -> Option<&Kernel> {
        if let Action::Kernel(kernel) = &self.bare().0 { Some(kernel) } else { None }
    }

    /// The same work with the caller's own words for it, which a graph's node can be asked for.
    pub fn with_note(self, note: impl Any) -> Self {
        Self::sequence([self.bare().clone(), Self(Action::Hold(Rc::new(note)))])
    }

    /// What [`Self::with_note`] was given, if that was of this type.
    pub fn note<T: Any>(&self) -> Option<&T> {
        self.noted()?.1.downcast_ref()
    }

    /// The work without its note.
    pub(crate) fn bare(&self) -> &Self {
        self.noted().map_or(self, |(op, _)| op)
    }

    fn noted(&self) -> Option<(&Self, &dyn Any)> {
        let Action::Sequence(ops) = &self.0 else { return None };
        let [op, Self(Action::Hold(note))] = &ops[..] else { return None };
        Some((op, &**note))
    }

    /// Its actions, with sequences taken apart.
    pub(crate) fn into_actions(self) -> Vec<Action> {
        if let Some((op, _)) = self.noted() {
            return op.clone().into_actions();
        }
        match self.0 {
            Action::Sequence(ops) => ops.iter().cloned().flat_map(Self::into_actions).collect(),
            action => vec![action],
        }
    }
}

impl From<Transfer> for Op {
    fn from(transfer: Transfer) -> Self {
        Self(Action::Transfer(transfer))
    }
}

impl From<Command> for Op {
    fn from(command: Command) -> Self {
        Self(Action::Command(command))
    }
}

impl Action {
    /// What the host's log calls this.
    pub fn work(&self) -> Option<Work> {
        match self {
            Self::Kernel(_) | Self::Command(Command::Burn { .. } | Command::Routine(_)) => {
                Some(Work::Launch)
            }
            Self::Command(Command::Copy { .. }) => Some(Work::DeviceCopy),
            Self::Relay(legs) if legs.len() == 1 => legs[0].1.0.work(),
            Self::Relay(_) => Some(Work::DeviceCopy),
            Self::Mail(mail) => mail.work(),
            Self::Transfer(transfer) => Some(match transfer.direction {
                Direction::Upload => Work::Upload,
                Direction::Download => Work::Download,
            }),
            _ => None,
        }
    }
}
