//! The host router's control ring: one request at a time, repeated until it is answered.
//!
//! Where the firmware offers the host interface, the driver runs its rings. Elsewhere the operating
//! system passes the packets.

use std::cell::{Cell, OnceCell, RefCell};
use std::time::Duration;

use egpusim_spec::port::Bdf;
use egpusim_spec::usb4::{Access, Body, ControlPacket, Notification, Route, Space};

use super::host_interface::HostInterface;
use crate::link::{LinkError, LinkEvent, Result};
use crate::task::{Signal, Turnstile};
use crate::{Cause, Port};

/// How long to wait for a response, and how often to ask.
#[derive(Clone, Copy)]
pub struct Patience {
    timeout: Duration,
    tries: u32,
}

impl Patience {
    /// Linux's figures.
    pub const USUAL: Self = Self { timeout: Duration::from_millis(100), tries: 4 };
    /// For a look at the host router that must not hold up a heartbeat or a recovery.
    pub const GLANCE: Self = Self { timeout: Duration::from_millis(5), tries: 1 };
}

/// The first word of a read or a write.
#[derive(Clone, Copy)]
pub struct Address {
    pub route: Route,
    pub space: Space,
    pub adapter: u8,
    pub word: u16,
}

pub struct Ring {
    pub port: Port,
    /// The host interface's function, until it has been started.
    offered: Cell<Option<Bdf>>,
    interface: OnceCell<HostInterface>,
    turnstile: Turnstile,
    sequence: Cell<u8>,
    latest: RefCell<Option<ControlPacket>>,
    arrived: Signal,
}

impl Ring {
    pub fn new(port: Port, host_interface: Option<Bdf>) -> Self {
        Self {
            port,
            offered: Cell::new(host_interface),
            interface: OnceCell::new(),
            turnstile: Turnstile::default(),
            sequence: Cell::default(),
            latest: RefCell::default(),
            arrived: Signal::default(),
        }
    }

    pub async fn read<const N: usize>(&self, at: Address, patience: Patience) -> Result<[u32; N]> {
        let response = |body, asked| match body {
            Body::ReadResponse(access, words) if access.answers(asked) => words.try_into().ok(),
            _ => None,
        };
        self.request(at, N, patience, Body::ReadRequest, response).await
    }

    pub async fn write(&self, at: Address, words: &[u32]) -> Result<()> {
        let request = |access| Body::WriteRequest(access, words.into());
        let response = |body, asked| match body {
            Body::WriteResponse(access) if access.answers(asked) => Some(()),
            _ => None,
        };
        self.request(at, words.len(), Patience::USUAL, request, response).await
    }

    async fn request<T>(
        &self,
        Address { route, space, adapter, word }: Address,
        words: usize,
        patience: Patience,
        request: impl Fn(Access) -> Body,
        response: impl Fn(Body, Access) -> Option<T>,
    ) -> Result<T> {
        let _turn = self.turnstile.enter().await;
        if let Some(function) = self.offered.get() {
            // Boxed, so that every request's future need not hold room for it.
            if let Some(interface) = Box::pin(HostInterface::start(&self.port, function)).await? {
                _ = self.interface.set(interface);
            }
            self.offered.take();
        }
        for _ in 0..patience.tries {
            self.sequence.update(|sequence| (sequence + 1) % 4);
            let sequence = self.sequence.get();
            let access = Access { space, adapter, address: word, words: words as u8, sequence };
            self.latest.take();
            self.send(route, request(access));
            let answer = self.arrived.until(|| {
                let packet = self.latest.take()?;
                match packet.body {
                    Body::Notification { code, adapter } => {
                        refusal(route, access, code, adapter).map(Err)
                    }
                    body => response(body, access).filter(|_| packet.route == route).map(Ok),
                }
            });
            if let Some(answer) = self.port.within(patience.timeout, answer).await {
                return answer;
            }
        }
        let message = format!("{} does not answer control packets", name(route));
        Err(LinkError::new(Cause::Timeout, message))
    }

    /// Takes all that the host interface has received.
    pub fn serve_interrupt(&self) -> Vec<LinkEvent> {
        let packets = self.interface.get().map(HostInterface::take_packets).unwrap_or_default();
        packets.iter().filter_map(|(pdf, bytes)| self.receive(*pdf, bytes)).collect()
    }

    /// Takes a packet from a router. A damaged one is dropped, and its request times out.
    pub fn receive(&self, pdf: u8, bytes: &[u8]) -> Option<LinkEvent> {
        let packet = ControlPacket::decode(pdf, bytes).ok()?;
        let Body::HotPlug { adapter, unplugged } = packet.body else {
            self.latest.replace(Some(packet));
            self.arrived.notify();
            return None;
        };
        self.send(packet.route, Body::HotPlugAck { adapter, unplugged });
        let event = if unplugged { LinkEvent::Unplugged } else { LinkEvent::Plugged };
        (packet.route == Route::HOST).then_some(event)
    }

    fn send(&self, route: Route, body: Body) {
        let (pdf, bytes) = ControlPacket { route, body }.encode();
        match self.interface.get() {
            Some(interface) => interface.send(pdf, &bytes),
            None => self.port.platform.control_send(self.port.id, pdf, &bytes),
        }
    }
}

pub fn name(route: Route) -> &'static str {
    if route == Route::HOST { "the host router" } else { "the enclosure's router" }
}

/// The error that a notification means for a request. It has no sequence number, so one that
/// cannot be about this request is taken to be about an abandoned one.
fn refusal(route: Route, access: Access, code: Notification, adapter: u8) -> Option<LinkError> {
    match code {
        _ if code.is_unasked() => None,
        Notification::NotConnected | Notification::Locked => (route != Route::HOST).then(|| {
            LinkError::new(Cause::UnexpectedDisconnect, "the enclosure's router has gone")
        }),
        _ => (adapter == access.adapter).then(|| {
            let message = format!("{} refuses a request: {code}", name(route));
            LinkError::new(Cause::TunnelFailed, message)
        }),
    }
}
