//! One virtual machine's requests. They are served in order, so a read holds back all behind it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use egpusim_driver::{Pending, Platform};
use egpusim_spec::host::BusAddr;
use egpusim_spec::pcie::header::COMMAND;
use egpusim_spec::port::PortId;
use egpusim_testbed::Rig;
use nix::errno::Errno;
use zerocopy::{FromBytes, IntoBytes};

use crate::vfio::Windows;
use crate::vfio::memory::GuestMemory;
use crate::vfio::protocol::*;
use crate::vfio::vmd::{Target, Vmd};
use crate::wire::{Wire, garbage};

const HEADER_BYTES: usize = size_of::<Header>();
const MOST_MESSAGE_BYTES: usize = HEADER_BYTES + size_of::<RegionAccess>() + MOST_DATA_BYTES;
/// A stretch this long is RAM. Smaller ones with no file are ROMs, which the GPU has no use for.
const LEAST_RAM_BYTES: u64 = 64 << 20;
const UNSHARED_RAM: &str =
    "its memory cannot be shared; give QEMU `-object memory-backend-memfd,share=on`";

pub struct Connection {
    pub wire: Wire,
    platform: Rc<dyn Platform>,
    windows: Windows,
    vmd: Vmd,
    memory: GuestMemory,
    has_agreed_version: bool,
    has_reached_hardware: bool,
    pub is_detached: bool,
    /// The bytes of BAR accesses that went on from where the last one ended, as a copy's do and a
    /// poll's do not.
    pub streamed_bytes: u64,
    last_end: BusAddr,
    /// The request whose answer is on its way through the hardware.
    awaited: Option<(Header, Pending<Vec<u8>>)>,
}

enum Answer {
    Now(Vec<u8>),
    Later(Pending<Vec<u8>>),
}

fn now(body: &(impl IntoBytes + zerocopy::Immutable + ?Sized)) -> Result<Answer, Errno> {
    Ok(Answer::Now(body.as_bytes().into()))
}

fn parse<T: FromBytes>(body: &[u8]) -> Result<(T, &[u8]), Errno> {
    T::read_from_prefix(body).or(Err(Errno::EINVAL))
}

impl Connection {
    pub fn new(wire: Wire, rig: &Rig, windows: Windows) -> Self {
        Self {
            wire,
            platform: rig.platform(),
            windows,
            vmd: Vmd::new(windows),
            memory: GuestMemory::new(rig),
            has_agreed_version: false,
            has_reached_hardware: false,
            is_detached: false,
            streamed_bytes: 0,
            last_end: BusAddr(0),
            awaited: None,
        }
    }

    /// Whether a request still waits for the hardware. If its answer has come, this queues it.
    pub fn is_waiting(&mut self) -> bool {
        let Some((request, answer)) = &mut self.awaited else { return false };
        let Poll::Ready(body) = answer.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        else {
            return true;
        };
        let request = *request;
        self.awaited = None;
        self.reply(request, Ok(body));
        false
    }

    /// Serves the next request, and says whether there was one. An error ends the connection.
    pub fn serve_next(&mut self, rig: &Rig) -> io::Result<bool> {
        let Ok((header, _)) = Header::read_from_prefix(self.wire.unread()) else {
            return Ok(false);
        };
        let size = header.size as usize;
        if !(HEADER_BYTES..=MOST_MESSAGE_BYTES).contains(&size) {
            return Err(garbage(format!("it sent a message of {size} bytes")));
        }
        let Some((message, mut descriptors)) = self.wire.take_bytes(size) else { return Ok(false) };
        // We ask for none, but a write that failed may get one all the same.
        if header.flags().contains(Flags::REPLY) {
            return Ok(true);
        }
        let (command, body) = (Command::from_repr(header.command), &message[HEADER_BYTES..]);
        if !self.has_agreed_version && command != Some(Command::Version) {
            return Err(garbage("it did not begin with vfio-user's version"));
        }
        let answer = match command {
            Some(Command::DmaMap) => self.map(body, descriptors.pop())?,
            Some(command) => self.answer(rig, command, body),
            None => Err(Errno::ENOSYS),
        };
        match answer {
            Ok(Answer::Later(answer)) => self.awaited = Some((header, answer)),
            Ok(Answer::Now(body)) => self.reply(header, Ok(body)),
            Err(errno) => self.reply(header, Err(errno)),
        }
        Ok(true)
    }

    /// Writes an MSI to the guest's interrupt controller.
    pub fn interrupt(&mut self, address: BusAddr, data: u32) {
        let access = DmaAccess { address: address.0, count: size_of_val(&data) as u64 };
        let (command, flags) = (Command::DmaWrite as u16, Flags::NO_REPLY.bits());
        let header = Header { id: 0, command, size: 0, flags, errno: 0 };
        self.send(header, &[access.as_bytes(), &data.to_le_bytes()].concat());
    }

    /// Stops all DMA, for the guest's memory is about to go or to be used afresh.
    pub fn quiesce(&mut self) {
        if !std::mem::take(&mut self.has_reached_hardware) {
            return;
        }
        for port in (0..self.platform.port_count()).map(PortId) {
            let info = self.platform.port_info(port);
            for function in [info.root_port].into_iter().chain(info.host_interface) {
                // These are the root complex's own, so the write acts at once.
                drop(self.platform.config_write(port, function, COMMAND, &[0, 0]));
            }
        }
    }

    /// Parts the guest from the hardware, for good.
    pub fn detach(&mut self) {
        self.quiesce();
        self.is_detached = true;
        if let Some((request, _)) = self.awaited.take() {
            self.reply(request, Err(Errno::ENODEV));
        }
    }

    fn reply(&mut self, request: Header, result: Result<Vec<u8>, Errno>) {
        if request.flags().contains(Flags::NO_REPLY) {
            return;
        }
        let (flags, errno, body) = match result {
            Ok(body) => (Flags::REPLY, 0, body),
            Err(errno) => (Flags::REPLY | Flags::ERROR, errno as u32, Vec::new()),
        };
        self.send(Header { flags: flags.bits(), errno, ..request }, &body);
    }

    fn send(&mut self, header: Header, body: &[u8]) {
        let size = (HEADER_BYTES + body.len()) as u32;
        self.wire.queue_bytes(Header { size, ..header }.as_bytes());
        self.wire.queue_bytes(body);
    }

    fn map(&mut self, body: &[u8], file: Option<OwnedFd>) -> io::Result<Result<Answer, Errno>> {
        let Ok((map, _)) = parse::<DmaMap>(body) else { return Ok(Err(Errno::EINVAL)) };
        let mapped =
            file.map_or(Err(Errno::EBADF), |file| self.memory.map(&map, &File::from(file)));
        match mapped {
            Err(Errno::EBADF) if map.size >= LEAST_RAM_BYTES => Err(garbage(UNSHARED_RAM)),
            Ok(()) | Err(Errno::EBADF) => Ok(now(&())),
            Err(errno) => Ok(Err(errno)),
        }
    }

    fn answer(&mut self, rig: &Rig, command: Command, body: &[u8]) -> Result<Answer, Errno> {
        match command {
            Command::Version => self.agree_version(parse(body)?.0),
            Command::DmaUnmap => {
                let (unmap, _) = parse::<DmaUnmap>(body)?;
                match unmap.flags {
                    0 => self.memory.unmap(unmap.address, unmap.address.saturating_add(unmap.size)),
                    UNMAP_ALL => self.memory.unmap(0, u64::MAX),
                    _ => Err(Errno::EINVAL),
                }?;
                now(&unmap)
            }
            Command::DeviceGetInfo => now(&DeviceInfo {
                argsz: size_of::<DeviceInfo>() as u32,
                flags: DEVICE_CAN_RESET | DEVICE_IS_PCI,
                regions: REGIONS,
                kinds_of_interrupt: KINDS_OF_INTERRUPT,
            }),
            Command::DeviceGetRegionInfo => {
                let (RegionInfo { index: index @ ..REGIONS, .. }, _) = parse(body)? else {
                    return Err(Errno::EINVAL);
                };
                let (argsz, size) = (size_of::<RegionInfo>() as u32, self.vmd.region_size(index));
                let flags = if size > 0 { REGION_IS_READ_WRITE } else { 0 };
                now(&RegionInfo { argsz, flags, index, capability_offset: 0, size, offset: 0 })
            }
            Command::DeviceGetIrqInfo => {
                let (IrqInfo { index: index @ ..KINDS_OF_INTERRUPT, .. }, _) = parse(body)? else {
                    return Err(Errno::EINVAL);
                };
                let (argsz, count) = (
                    size_of::<IrqInfo>() as u32,
                    matches!(index, MSI_X_INTERRUPTS | ERROR_INTERRUPTS),
                );
                now(&IrqInfo { argsz, flags: INTERRUPT_TAKES_EVENTFD, index, count: count.into() })
            }
            // The VMD never interrupts on its own account.
            Command::DeviceSetIrqs => now(&()),
            Command::RegionRead => self.read(rig, parse(body)?.0),
            Command::RegionWrite => {
                let (access, data) = parse(body)?;
                self.write(rig, access, data)
            }
            Command::DeviceReset => {
                self.quiesce();
                self.vmd = Vmd::new(self.windows);
                now(&())
            }
            Command::DmaMap | Command::DmaWrite => Err(Errno::ENOSYS),
        }
    }

    fn agree_version(&mut self, theirs: Version) -> Result<Answer, Errno> {
        if theirs.major != 0 {
            return Err(Errno::ENOTSUP);
        }
        self.has_agreed_version = true;
        let limits = serde_json::json!({ "capabilities": {
            "max_msg_fds": 1,
            "max_data_xfer_size": MOST_DATA_BYTES,
        }});
        let ours = Version { major: 0, minor: theirs.minor.min(1) };
        now(&[ours.as_bytes(), limits.to_string().as_bytes(), b"\0"].concat()[..])
    }

    /// Where an access goes, and the port that claims it. With no port, it is a master abort.
    fn route(
        &mut self,
        rig: &Rig,
        access: RegionAccess,
    ) -> Result<(Target, Option<PortId>), Errno> {
        let RegionAccess { offset, region, count } = access;
        let target = self.vmd.decode(region, offset, count as usize);
        let target = target.filter(|_| count as usize <= MOST_DATA_BYTES).ok_or(Errno::EINVAL)?;
        let port = match target {
            Target::Own(_) => None,
            _ if self.is_detached => None,
            Target::Config { function, .. } => rig.machine().port_of_function(function),
            Target::Memory(address) => rig.machine().port_of_address(address),
        };
        self.has_reached_hardware |= port.is_some();
        if let Target::Memory(address) = target
            && std::mem::replace(&mut self.last_end, address + count.into()) == address
        {
            self.streamed_bytes += u64::from(count);
        }
        // The guest's clock paces its polls, so the testbed need not slow them down.
        drop(self.platform.sleep(Duration::ZERO));
        Ok((target, port))
    }

    fn read(&mut self, rig: &Rig, access: RegionAccess) -> Result<Answer, Errno> {
        let (len, reply) =
            (access.count as usize, move |data: &[u8]| [access.as_bytes(), data].concat());
        Ok(match self.route(rig, access)? {
            (Target::Own(bytes), _) => Answer::Now(reply(self.vmd.read(bytes))),
            (_, None) => Answer::Now(reply(&vec![0xff; len])),
            (Target::Config { function, offset }, Some(port)) => {
                let word = self.platform.config_read(port, function, offset & !3);
                let bytes = usize::from(offset % 4)..usize::from(offset % 4) + len;
                Answer::Later(Box::pin(async move { reply(&word.await.to_le_bytes()[bytes]) }))
            }
            (Target::Memory(address), Some(port)) => {
                let data = self.platform.mmio_read(port, address, len);
                Answer::Later(Box::pin(async move { reply(&data.await) }))
            }
        })
    }

    fn write(&mut self, rig: &Rig, access: RegionAccess, data: &[u8]) -> Result<Answer, Errno> {
        if data.len() != access.count as usize {
            return Err(Errno::EINVAL);
        }
        match self.route(rig, access)? {
            (Target::Own(bytes), _) => self.vmd.write(bytes, data),
            (_, None) => {}
            (Target::Memory(address), Some(port)) => self.platform.mmio_write(port, address, data),
            (Target::Config { function, offset }, Some(port)) => {
                let done = self.platform.config_write(port, function, offset, data);
                return Ok(Answer::Later(Box::pin(async move {
                    done.await;
                    access.as_bytes().into()
                })));
            }
        }
        now(&access)
    }
}
