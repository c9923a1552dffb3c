//! A fabric with a clock, and the few writes that a connection manager makes.

use egpusim_sim::{Seed, Span, Time, Trace};
use egpusim_spec::usb4::registers::{PathEntry, adapter, lane, pcie_adapter, router};
use egpusim_spec::usb4::{Access, Body, ControlPacket, Route, Space};
use egpusim_usb4::{Config, Fabric, FrameKind, Notice, Side};

pub const HOST: Route = Route::HOST;
pub const DEVICE: Route = Route(1);
pub const LANE: u8 = 1;
pub const PCIE: u8 = 3;
pub const CAPABILITY: u16 = adapter::BASIC_WORDS;

pub struct Rig {
    pub fabric: Fabric,
    pub now: Time,
    /// The tunnel's comings and goings.
    pub notices: Vec<Notice>,
}

pub fn access(space: Space, adapter: u8, address: u16, words: usize) -> Access {
    Access { space, adapter, address, words: words as u8, sequence: 0 }
}

impl Rig {
    pub fn new(config: Config) -> Self {
        let fabric = Fabric::new(config, Seed(1), Trace::default());
        Self { fabric, now: Time::ZERO, notices: Vec::new() }
    }

    /// With both lanes bonded, and a tunnel that has `credits` on the cable.
    pub fn tunnelled(config: Config, credits: u8) -> Self {
        let mut rig = Self::new(config);
        rig.unlock();
        rig.bond();
        rig.open_tunnel(credits);
        assert_eq!(std::mem::take(&mut rig.notices), [Notice::TunnelUp]);
        rig
    }

    /// Gives what reaches the control ring meanwhile, leaving out damaged packets.
    pub fn run_for(&mut self, span: Span) -> Vec<Body> {
        self.now += span;
        let mut bodies = Vec::new();
        while let Some(notice) = self.fabric.advance(self.now) {
            match notice {
                Notice::Control { pdf, bytes } => {
                    bodies.extend(ControlPacket::decode(pdf, &bytes).map(|packet| packet.body));
                }
                other => self.notices.push(other),
            }
        }
        bodies
    }

    pub fn ask(&mut self, route: Route, body: Body) -> Vec<Body> {
        let (pdf, bytes) = ControlPacket { route, body }.encode();
        self.fabric.control_send(self.now, pdf, &bytes);
        self.run_for(Span::millis(1))
    }

    pub fn read(&mut self, route: Route, space: Space, adapter: u8, address: u16) -> u32 {
        match &self.ask(route, Body::ReadRequest(access(space, adapter, address, 1)))[..] {
            [.., Body::ReadResponse(_, words)] => words[0],
            other => panic!("the read gave {other:?}"),
        }
    }

    pub fn write(&mut self, route: Route, space: Space, adapter: u8, address: u16, words: &[u32]) {
        let access = access(space, adapter, address, words.len());
        let answers = self.ask(route, Body::WriteRequest(access, words.into()));
        let is_done = |body: &Body| matches!(body, Body::WriteResponse(it) if it.answers(access));
        assert!(answers.iter().any(is_done), "the write gave {answers:?}");
    }

    pub fn link_word(&mut self) -> u32 {
        self.read(HOST, Space::Adapter, LANE, CAPABILITY + lane::LINK)
    }

    pub fn unlock(&mut self) {
        self.write(HOST, Space::Adapter, LANE, adapter::BUFFERS, &[0]);
    }

    pub fn bond(&mut self) {
        let dual = lane::TARGET_WIDTH.with(lane::TARGET_DUAL);
        self.write(DEVICE, Space::Adapter, LANE, CAPABILITY + lane::LINK, &[dual]);
        self.write(HOST, Space::Adapter, LANE, CAPABILITY + lane::LINK, &[dual | lane::BOND]);
    }

    pub fn open_tunnel(&mut self, credits: u8) {
        let control = router::PCIE_TUNNELLING_ON | router::CONFIGURATION_VALID;
        self.write(DEVICE, Space::Router, 0, router::ROUTE_LOW, &[1, router::ROUTE_VALID]);
        self.write(DEVICE, Space::Router, 0, router::CONTROL, &[control]);
        for route in [DEVICE, HOST] {
            let inward = PathEntry { out_adapter: PCIE, out_hop: 8, credits };
            let outward = PathEntry { out_adapter: LANE, out_hop: 9, credits: 7 };
            self.write(route, Space::Path, LANE, PathEntry::address(9), &inward.encode());
            self.write(route, Space::Path, PCIE, PathEntry::address(8), &outward.encode());
            self.write(route, Space::Adapter, PCIE, CAPABILITY, &[pcie_adapter::PATH_ENABLE]);
        }
    }

    /// Sends `count` copies of a frame to the device as fast as the adapter takes them. Gives the
    /// frames that arrive, and the time from the first send to the last arrival.
    pub fn stream(&mut self, frame: &[u8], count: usize) -> (Vec<Vec<u8>>, Span) {
        let start = self.now;
        let mut arrived = Vec::new();
        for _ in 0..count {
            self.now = self.now.max(self.fabric.ready_at(Side::Host));
            self.fabric.send(self.now, Side::Host, FrameKind::Tlp, frame);
            self.collect(&mut arrived);
        }
        while self.fabric.next_arrival(Side::Device) != Time::NEVER {
            self.now = self.fabric.next_arrival(Side::Device);
            self.collect(&mut arrived);
        }
        (arrived, self.now - start)
    }

    fn collect(&mut self, arrived: &mut Vec<Vec<u8>>) {
        while let Some(arrival) = self.fabric.receive(self.now, Side::Device) {
            arrived.push(arrival.bytes.into());
        }
    }
}
