//! A program's side: the driver's interfaces, over the socket.
//!
//! What they say without waiting comes from the machine's last update. If the machine goes, every
//! GPU looks as if its cable had been pulled for good.

mod channel;
mod gpu;
mod link;
mod memory;
mod space;

use std::io::ErrorKind;
use std::os::fd::RawFd;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use egpusim_cuda::{Options, Runtime};
use egpusim_driver::{Driver, Gpu};
use gpu::RemoteGpu;
use link::Link;

use crate::daemon::home::SOCKET;
use crate::daemon::protocol::{GpuRequest, Message, Request};
use crate::daemon::{Error, Home};

/// A machine that has just been killed may take a caller and hang up, until its socket has closed.
const DYING_TIME: Duration = Duration::from_secs(1);

/// A connection to the machine that is up. Dropping it frees all that it has made there.
pub struct Attached {
    link: Rc<Link>,
    driver: Driver,
}

impl Attached {
    /// Attaches to the machine in `home`. None if no machine is up there.
    pub fn find(home: &Home) -> Result<Option<Self>, Error> {
        let began = Instant::now();
        loop {
            match Self::knock(home) {
                Err(Error::Silent(why))
                    if is_hang_up(why.kind()) && began.elapsed() < DYING_TIME =>
                {
                    std::thread::sleep(DYING_TIME / 100);
                }
                found => return found,
            }
        }
    }

    fn knock(home: &Home) -> Result<Option<Self>, Error> {
        let stream = match home.dial(SOCKET) {
            Ok(stream) => stream,
            Err(error) if is_absence(error.kind()) => return Ok(None),
            Err(cause) => return Err(home.unusable(cause)),
        };
        let link = Link::open(stream)?;
        let gpus = (0..).zip(link.mirrors());
        let driver =
            gpus.map(|(index, mirror)| RemoteGpu::new(&link, index, mirror) as Gpu).collect();
        Ok(Some(Self { link, driver }))
    }

    /// The same, where there must be one.
    pub fn require(home: &Home) -> Result<Self, Error> {
        Self::find(home)?.ok_or_else(|| Error::NotUp(home.path().into()))
    }

    /// The machine's driver.
    pub fn driver(&self) -> Driver {
        self.driver.clone()
    }

    /// A new CUDA core on it.
    pub fn runtime(&self) -> Runtime {
        self.runtime_with(Options::default(), false)
    }

    /// The same for a C interface, which has reserved the core's addresses: pinned memory lies at
    /// its device address.
    pub fn runtime_in_reserved_addresses(&self, options: Options) -> Runtime {
        self.runtime_with(options, true)
    }

    fn runtime_with(&self, mut options: Options, is_reserved: bool) -> Runtime {
        let link = self.link.clone();
        options.host_allocator =
            Rc::new(move |lease, bytes| memory::allocate(&link, lease, bytes, is_reserved));
        Runtime::with_options(self.driver(), egpusim_ptx::assemble, options)
    }

    /// Decides for this client alone whether its contexts outlive a reset.
    pub fn set_transparent_recovery(&self, on: bool) {
        self.link.transparent_recovery.set(Some(on));
    }

    /// Has the policies that this client has set outlive it.
    pub fn keep_policies(&self) {
        for gpu in (0..).take(self.driver().gpu_count()) {
            _ = self.link.call_now::<()>(Request::Gpu(gpu, GpuRequest::KeepPolicy));
        }
    }

    /// Whether the machine was still there when it was last heard.
    pub fn is_alive(&self) -> bool {
        self.link.is_alive()
    }

    /// Applies a fault now. The settings are `KEY=VALUE`, for the fault's own keys.
    pub fn inject(&self, gpu: u8, kind: &str, settings: &[String]) -> Result<(), Error> {
        let request = Request::Inject { gpu, kind: kind.into(), settings: settings.into() };
        let answer: Result<(), String> = self.link.call_now(request).map_err(|_| Error::Stopped)?;
        answer.map_err(Error::FaultRefused)
    }

    /// Runs tasks and takes in news until `future` is ready.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, woken) = (pin!(future), Arc::new(Woken(AtomicBool::new(true))));
        let waker = Waker::from(woken.clone());
        loop {
            self.run_tasks();
            if !woken.0.swap(false, Ordering::Relaxed) {
                self.wait(Duration::MAX);
            } else if let Poll::Ready(value) =
                future.as_mut().poll(&mut Context::from_waker(&waker))
            {
                self.run_tasks();
                return value;
            }
        }
    }

    /// As [`Self::block_on`], but the host's computing takes no simulated time, here or in the
    /// machine. So the times between events are the modelled ones.
    pub fn measure<T>(&self, future: impl Future<Output = T>) -> T {
        let set = |on| {
            self.link.is_measuring.set(on);
            self.link.send(&Message::Measure(on));
            self.run_tasks();
        };
        set(true);
        let value = self.block_on(future);
        set(false);
        value
    }

    /// The machine's time, which passes with the wall clock.
    pub fn now(&self) -> Duration {
        self.link.now()
    }

    /// Takes in the news, runs the tasks that are ready, and sends what they asked. Never waits.
    pub fn run_tasks(&self) {
        self.link.run_tasks();
    }

    /// Waits until [`Self::run_tasks`] may have something to do, or for `limit`.
    pub fn wait(&self, limit: Duration) {
        self.link.wait_for_work(limit);
    }

    /// The same wait, for a thread that must let others use the connection meanwhile. It also ends
    /// when one of them runs the tasks.
    pub fn rest(&self) -> Option<Box<dyn FnOnce() + Send>> {
        Some(Box::new(self.link.rest().ok()?))
    }

    /// The socket's number.
    pub fn socket(&self) -> RawFd {
        self.link.socket()
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.link.close();
    }
}

/// A socket that nobody listens on was left by a machine that was killed.
fn is_absence(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::ConnectionRefused)
}

fn is_hang_up(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::ConnectionReset | ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof)
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}
