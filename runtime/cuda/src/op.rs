//! A piece of stream work, as plain data. Queues, graphs and the recovery journal all hold these.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use egpusim_driver::Work;
use egpusim_driver::gpu::{Command, Direction, Extent, Transfer};

use crate::context::WeakContext;
use crate::copy::HostRows;
use crate::{DevicePtr, Point};

/// Work whose arguments have been checked, ready for [`crate::Context::enqueue`].
#[derive(Clone)]
pub struct Op(pub(crate) Action);

#[derive(Clone)]
pub(crate) enum Action {
    /// Only takes its place in the stream's order.
    Nothing,
    /// Work that the GPU does alone.
    Command(Command),
    /// A copy over the link.
    Transfer(Transfer),
    /// A copy that involves another context's memory: transfers, each made by its own context.
    Relay(Vec<(WeakContext, Transfer)>),
    /// A copy that the CPU makes.
    HostCopy {
        to: HostRows,
        from: HostRows,
        extent: Extent,
    },
    /// Notes the GPU's clock.
    Record(Rc<Cell<Duration>>),
    Wait(Point),
    HostFunction(u64),
    Free(DevicePtr),
}

impl Op {
    /// Work that only takes its place in the stream's order.
    pub fn nothing() -> Self {
        Self(Action::Nothing)
    }

    /// Holds the stream until the [`crate::HostCall`] with this token has been taken and dropped.
    pub fn host_function(token: u64) -> Self {
        Self(Action::HostFunction(token))
    }
}

impl Action {
    /// What the host's log calls this.
    pub fn work(&self) -> Option<Work> {
        match self {
            Self::Command(Command::Launch(_) | Command::Burn { .. }) => Some(Work::Launch),
            Self::Command(Command::Copy { .. }) | Self::Relay(_) => Some(Work::DeviceCopy),
            Self::Transfer(transfer) => Some(match transfer.direction {
                Direction::Upload => Work::Upload,
                Direction::Download => Work::Download,
            }),
            _ => None,
        }
    }
}
