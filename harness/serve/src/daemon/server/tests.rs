//! Clients that break the protocol, or keep to it and ask for nonsense.

use std::rc::Rc;

use egpusim_driver::gpu::{Area, Command, Direction, Error as GpuError, Extent, Launch};
use egpusim_sim::Seed;
use rand::Rng;
use rand::seq::IndexedRandom;
use tempfile::TempDir;

use super::*;
use crate::daemon::protocol::*;
use crate::shared;
use crate::wire::Wire;

const SPACE: Id = 1;
const CHANNEL: Id = 2;
const MEMORY: Id = 3;
const VRAM: u64 = 0x2000_0000_0000;
const PINNED: u64 = VRAM + (2 << 20);

struct Rig {
    server: Server,
    _folder: TempDir,
}

struct Client {
    wire: Wire,
    last_id: Id,
}

impl Rig {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let home = Home::at(folder.path()).unwrap();
        let server = Server::start(&home, &Scenario::default(), Limits::default()).unwrap();
        Self { server, _folder: folder }
    }

    fn greeted_with(&mut self, greeting: &str) -> Client {
        let mut wire = Wire::new(self.server.machine.home.dial(SOCKET).unwrap()).unwrap();
        wire.queue(greeting.as_bytes());
        assert_eq!(self.next_frame(&mut wire).unwrap(), GREETING.as_bytes());
        Client { wire, last_id: 100 }
    }

    /// A client with a space, a channel, and some memory of each kind.
    fn furnished(&mut self) -> Client {
        let mut client = self.greeted_with(GREETING);
        let boot = self.server.machine.driver.gpus()[0].status().boots;
        client.wire.enclose(shared::create(4096).unwrap().into());
        for (id, request) in [
            (MEMORY, Request::Share { bytes: 4096 }),
            (SPACE, Request::Card { gpu: 0, boot, request: CardRequest::CreateSpace }),
            (4, Request::Space(SPACE, SpaceRequest::Allocate(VRAM..PINNED))),
            (5, Request::Space(SPACE, SpaceRequest::MapHost { address: PINNED, memory: MEMORY })),
        ] {
            self.ask_as(&mut client, id, request).unwrap().unwrap();
        }
        client.send(&Message::Request(CHANNEL, Request::Space(SPACE, SpaceRequest::OpenChannel)));
        client
    }

    fn next_frame(&mut self, wire: &mut Wire) -> io::Result<Vec<u8>> {
        loop {
            if let Some(frame) = wire.take_frame(usize::MAX)? {
                return Ok(frame);
            }
            wire.flush()?;
            if !wire.fill()? {
                self.server.turn();
            }
        }
    }

    /// Fails if the client is dropped.
    fn ask(&mut self, client: &mut Client, request: Request) -> io::Result<Answer> {
        client.last_id += 1;
        self.ask_as(client, client.last_id, request)
    }

    fn ask_as(&mut self, client: &mut Client, id: Id, request: Request) -> io::Result<Answer> {
        client.send(&Message::Request(id, request));
        loop {
            let update: Update = postcard::from_bytes(&self.next_frame(&mut client.wire)?).unwrap();
            if let Some((_, answer)) = update.answers.into_iter().find(|answer| answer.0 == id) {
                return Ok(answer);
            }
        }
    }

    #[track_caller]
    fn assert_serves(&mut self, client: &mut Client) {
        self.ask(client, submit(Command::Timestamp)).unwrap().unwrap();
    }
}

impl Client {
    fn send(&mut self, message: &Message) {
        self.wire.queue(&encode(message));
    }
}

fn submit(command: Command) -> Request {
    Request::Channel(CHANNEL, Job::Submit(command))
}

#[test]
fn a_client_of_another_release_is_told_ours_and_dropped() {
    let mut rig = Rig::new();
    let mut client = rig.greeted_with("egpusim 0.0.0 (protocol 0)");
    assert!(rig.next_frame(&mut client.wire).is_err());
}

#[test]
fn a_client_cannot_name_what_another_has_made() {
    let mut rig = Rig::new();
    let mut owner = rig.furnished();
    for request in [Request::Space(SPACE, SpaceRequest::Close), submit(Command::Timestamp)] {
        let mut thief = rig.greeted_with(GREETING);
        thief.send(&Message::Forget(SPACE));
        assert!(rig.ask(&mut thief, request).is_err());
    }
    rig.assert_serves(&mut owner);
}

#[test]
fn memory_that_is_too_short_or_could_shrink_is_refused() {
    let mut rig = Rig::new();
    let mut client = rig.greeted_with(GREETING);
    let plain = tempfile::tempfile().unwrap();
    plain.set_len(1 << 20).unwrap();
    for file in [plain, shared::create(4096).unwrap()] {
        client.wire.enclose(file.into());
        let answer = rig.ask(&mut client, Request::Share { bytes: 1 << 20 }).unwrap();
        assert_eq!(answer, Err(GpuError::OutOfPinned));
    }
    assert!(rig.ask(&mut client, Request::Share { bytes: 4096 }).is_err());
}

#[test]
fn a_client_that_never_reads_holds_up_nobody_and_loses_no_answer() {
    let mut rig = Rig::new();
    let (mut deaf, mut other) = (rig.furnished(), rig.furnished());
    let ids = 1000..61_000;
    for id in ids.clone() {
        deaf.send(&Message::Request(id, Request::Space(SPACE, SpaceRequest::VramBytes)));
    }
    while !deaf.wire.is_flushed() {
        deaf.wire.flush().unwrap();
        rig.assert_serves(&mut other);
    }
    let mut answered = Vec::new();
    while answered.len() < ids.clone().count() {
        let update: Update =
            postcard::from_bytes(&rig.next_frame(&mut deaf.wire).unwrap()).unwrap();
        answered.extend(update.answers.iter().map(|answer| answer.0));
    }
    assert!(answered.into_iter().eq(ids));
}

#[test]
fn a_heartbeat_that_a_client_has_stopped_starts_again_when_it_goes() {
    let mut rig = Rig::new();
    let beats = |rig: &Rig| {
        let Machine { rig, driver, .. } = &*rig.server.machine;
        let before = driver.gpus()[0].health().last_heartbeat;
        rig.run_for(Span::secs(3));
        driver.gpus()[0].health().last_heartbeat > before
    };
    let mut client = rig.greeted_with(GREETING);
    let stop = GpuRequest::Ask(egpusim_driver::Request::Monitor(false));
    rig.ask(&mut client, Request::Gpu(0, stop)).unwrap().unwrap();
    assert!(!beats(&rig));
    drop(client);
    while !rig.server.connections.is_empty() {
        rig.server.turn();
    }
    assert!(beats(&rig));
}

fn nonsense(random: &mut impl Rng) -> Request {
    let kind = random.random_range(0..9);
    let mut number = || {
        let telling =
            [0, 1, 3, 4096, VRAM, VRAM + 1, PINNED, 1 << 31, 1 << 63, u64::MAX - 1, u64::MAX];
        *telling.choose(random).unwrap()
    };
    let [to, from] = [(); 2].map(|()| Area { address: number(), pitch: number() });
    let extent = Extent { width: number(), rows: number() };
    let direction = if number() % 2 == 0 { Direction::Upload } else { Direction::Download };
    let transfer = |host| Job::Transfer { direction, host, device: to, extent };
    match kind {
        0 => submit(Command::Copy { to, from, extent }),
        1 => submit(Command::Fill { to, extent, value: 0, element_bytes: number() as u8 }),
        2 => submit(Command::Launch(Rc::new(Launch {
            program: number(),
            grid: [(); 3].map(|()| number() as u32),
            block: [(); 3].map(|()| number() as u32),
            shared_bytes: number() as u32,
            constants: Default::default(),
            priority: number() as u8,
            arguments: Vec::new(),
        }))),
        3 => Request::Channel(CHANNEL, transfer(HostEnd::Mapped(from))),
        4 => Request::Channel(CHANNEL, transfer(HostEnd::Staged(MEMORY))),
        5 => Request::Space(SPACE, SpaceRequest::Allocate(number()..number())),
        6 => Request::Space(SPACE, SpaceRequest::MapHost { address: number(), memory: MEMORY }),
        7 => Request::Space(SPACE, SpaceRequest::UnmapHost(number())),
        _ => Request::Space(SPACE, SpaceRequest::Peek { address: number(), bytes: number() }),
    }
}

#[test]
fn nonsense_harms_only_the_client_that_asks_for_it() {
    let (mut rig, mut random) = (Rig::new(), Seed(1).stream("nonsense"));
    let mut bystander = rig.furnished();
    for _ in 0..300 {
        let (mut client, request) = (rig.furnished(), nonsense(&mut random));
        let asked = format!("{request:?}");
        _ = rig.ask(&mut client, request);
        assert!(rig.ask(&mut bystander, submit(Command::Timestamp)).unwrap().is_ok(), "{asked}");
    }
}

#[test]
fn random_bytes_drop_only_the_client_that_sends_them() {
    let (mut rig, mut random) = (Rig::new(), Seed(1).stream("garbage"));
    let mut bystander = rig.furnished();
    for len in 0..100 {
        let mut client = rig.greeted_with(GREETING);
        for _ in 0..8 {
            client.wire.queue(&Vec::from_iter((0..len).map(|_| random.random::<u8>())));
        }
        assert!(rig.ask(&mut client, Request::Gpu(0, GpuRequest::Packets)).is_err());
    }
    rig.assert_serves(&mut bystander);
}
