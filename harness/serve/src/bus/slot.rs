//! What an operating system does for one port: hot-plug, enumeration and resets.
//!
//! It never touches the GPU's BARs. Recovering the GPU itself is the outside driver's business.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use egpusim_driver::task::{Signal, Turnstile};
use egpusim_driver::{
    Cause, ConnectStep, GpuFunction, Link, LinkError, LinkEvent, Note, Port, Rung, State,
};
use egpusim_spec::host::BusAddr;

pub struct Slot {
    pub port: Port,
    link: Link,
    /// The GPU, while it is on the bus.
    pub function: Cell<Option<GpuFunction>>,
    /// The host memory that the GPU may reach.
    pub mappings: RefCell<Vec<BusAddr>>,
    /// How many times they have all been taken away.
    pub unmappings: Cell<u64>,
    /// Why the GPU is not on the bus.
    absence: RefCell<String>,
    busy: Turnstile,
    news: Cell<News>,
    news_came: Signal,
}

/// Events that have not been acted on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct News {
    unplugged: bool,
    plugged: bool,
    port_changed: bool,
}

impl Slot {
    /// Starts to watch the port, and connects what is in it.
    pub fn start(port: Port) -> Rc<Self> {
        let slot = Rc::new(Self {
            link: Link::new(port.clone()),
            port,
            function: Cell::default(),
            mappings: RefCell::default(),
            unmappings: Cell::default(),
            absence: RefCell::default(),
            busy: Turnstile::default(),
            news: Cell::new(News { plugged: true, ..News::default() }),
            news_came: Signal::default(),
        });
        slot.port.platform.spawn(Box::pin(slot.clone().take_events()));
        slot.port.platform.spawn(Box::pin(slot.clone().follow_news()));
        slot
    }

    /// The GPU, or why it is not there.
    pub fn gpu(&self) -> Result<GpuFunction, String> {
        let absent =
            || format!("GPU {} is not on the bus: {}", self.port.id.0, self.absence.borrow());
        self.function.get().ok_or_else(absent)
    }

    /// Waits for what is under way, then tries once to connect a GPU that is not there.
    pub async fn rescan(&self) {
        let _turn = self.busy.enter().await;
        self.connect().await;
    }

    /// Resets the GPU in the mildest way that works, or connects one that is not there.
    pub async fn reset(&self) {
        let _turn = self.busy.enter().await;
        if self.function.get().is_some() {
            self.port.note(Note::Rung(Rung::SoftReset));
            if self.link.function_reset().await.is_ok() {
                return;
            }
            self.port.note(Note::Rung(Rung::HardReset));
            let Err(error) = self.link.hot_reset().await else { return };
            self.remove(error.cause, error.message).await;
        }
        self.connect().await;
    }

    /// Takes the GPU back from a driver that has gone, so that its memory can be freed.
    pub async fn reclaim(&self) {
        let _turn = self.busy.enter().await;
        if self.function.get().is_some()
            && let Err(error) = self.link.function_reset().await
        {
            self.remove(error.cause, error.message).await;
        }
        self.unmap();
    }

    async fn take_events(self: Rc<Self>) {
        loop {
            let event = self.port.platform.next_event(self.port.id).await;
            for event in self.link.handle(event) {
                self.hear(event);
            }
        }
    }

    fn hear(&self, event: LinkEvent) {
        let mut news = self.news.get();
        match event {
            LinkEvent::Plugged => news.plugged = true,
            LinkEvent::Unplugged => (news.unplugged, news.plugged) = (true, false),
            LinkEvent::PortInterrupt => news.port_changed = true,
            LinkEvent::Resumed => (news.plugged, news.port_changed) = (true, true),
            LinkEvent::IommuFault { address, .. } => {
                self.port.note(Note::Saw(&format!("the IOMMU stopped the GPU at {address}")));
            }
            LinkEvent::GpuInterrupt => return,
        }
        self.news.set(news);
        self.news_came.notify();
    }

    async fn follow_news(self: Rc<Self>) {
        let is_plain = self.port.platform.port_info(self.port.id).thunderbolt.is_none();
        let mut was_empty = false;
        loop {
            self.news_came.until(|| (self.news.get() != News::default()).then_some(())).await;
            let _turn = self.busy.enter().await;
            let mut news = self.news.take();
            if self.function.get().is_some() {
                self.check_link(news).await;
            }
            // A plain slot has no plug event, only a card where there was none.
            if is_plain && self.function.get().is_none() {
                let is_empty = !self.link.is_present().await;
                news.plugged |= std::mem::replace(&mut was_empty, is_empty) && !is_empty;
            }
            if news.plugged {
                self.connect().await;
            }
        }
    }

    async fn check_link(&self, news: News) {
        if news.unplugged {
            return self.remove(Cause::UnexpectedDisconnect, "the cable was pulled".into()).await;
        }
        let health = self.link.health().await;
        if !health.uncorrected.is_empty() {
            self.port.note(Note::Saw(&format!("AER reports {}", health.uncorrected.join(", "))));
        }
        if !health.link_up {
            self.remove(Cause::UnexpectedDisconnect, "its link went down".into()).await;
        }
    }

    async fn connect(&self) {
        if self.function.get().is_some() {
            return;
        }
        self.news.set(News { unplugged: false, plugged: false, ..self.news.get() });
        match self.take_steps().await {
            Ok(function) => self.function.set(Some(function)),
            Err(error) => return self.remove(error.cause, error.message).await,
        }
        // The link has interrupted by coming up. Faults count from the note, and one that came
        // during this check would be over before any driver was let in.
        let news = self.news.get();
        if news.port_changed {
            self.news.set(News { port_changed: false, ..news });
            self.check_link(news).await;
        }
        if self.function.get().is_some() {
            self.port.note(Note::State(State::Connected, None));
        }
    }

    async fn take_steps(&self) -> Result<GpuFunction, LinkError> {
        let begin = |step, state| {
            self.port.note(Note::State(state, None));
            self.port.note(Note::Step(step));
        };
        begin(ConnectStep::Detect, State::Detecting);
        let enclosure = self.link.detect().await?;
        begin(ConnectStep::Authenticate, State::Authenticating);
        self.link.authenticate(&enclosure).await?;
        begin(ConnectStep::Tunnel, State::TunnelSetup);
        self.link.open_tunnel().await?;
        self.link.enumerate().await
    }

    async fn remove(&self, cause: Cause, why: String) {
        self.function.set(None);
        self.port.note(Note::Saw(&why));
        self.absence.replace(why);
        self.port.note(Note::State(State::ForceDisconnect, Some(cause)));
        self.link.close().await;
        self.unmap();
        self.port.note(Note::State(State::Disconnected, Some(cause)));
    }

    fn unmap(&self) {
        self.unmappings.set(self.unmappings.get() + 1);
        for address in self.mappings.take() {
            self.port.platform.dma_unmap(self.port.id, address);
        }
    }
}
