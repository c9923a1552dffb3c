//! The tree of objects that a driver allocates.

use std::collections::BTreeMap;

use egpusim_spec::host::BusAddr;
use egpusim_spec::nvidia::fifo::{ADDRESS_LIMIT, USERD_GP_PUT};
use egpusim_spec::nvidia::mmu::Location;
use egpusim_spec::nvidia::regs::Architecture;
use egpusim_spec::nvidia::rpc::*;
use zerocopy::FromBytes;
use zerocopy::little_endian::U32;

use super::Refusal;
use crate::Config;
use crate::channel::{Channels, Setup};
use crate::vram::Vram;

const MAX_OBJECTS: usize = 1 << 14;

/// A client's handle, and an object's handle within it.
pub type Handle = (u32, u32);

#[derive(Clone, Copy, Debug)]
pub struct Object {
    pub class: Class,
    parent: Option<Handle>,
    /// The address space that it is, or that it belongs to.
    pub space: Option<u32>,
    /// A channel's token.
    pub token: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Objects {
    by_handle: BTreeMap<Handle, Object>,
    spaces_made: u32,
    /// The VRAM address of each address space's top table.
    pub roots: BTreeMap<u32, u64>,
}

impl Objects {
    pub fn get(&self, client: U32, object: U32) -> Result<Object, Status> {
        self.by_handle.get(&(client.get(), object.get())).copied().ok_or(Status::InvalidHandle)
    }

    fn space(&self, client: U32, object: U32) -> Result<u32, Status> {
        self.get(client, object)?.space.ok_or(Status::InvalidHandle)
    }

    /// Removes an object, those under it, and those that live in its address space.
    fn remove(&mut self, handle: Handle, removed: &mut Vec<Object>) {
        let Some(object) = self.by_handle.remove(&handle) else { return };
        removed.push(object);
        let space = object.space.filter(|_| object.class == Class::VaSpace);
        let depends = |other: &Object| {
            other.parent == Some(handle) || space.is_some() && other.space == space
        };
        let dependents: Vec<_> =
            self.by_handle.iter().filter(|(_, other)| depends(other)).map(|(&it, _)| it).collect();
        for dependent in dependents {
            self.remove(dependent, removed);
        }
        self.roots.retain(|&other, _| Some(other) != space);
    }

    pub(super) fn allocate(
        &mut self,
        body: &[u8],
        config: &Config,
        vram: &Vram,
        channels: &mut Channels,
    ) -> Result<(), Refusal> {
        let (request, parameters) = parse::<Alloc>(body)?;
        let class = class(request.class.get(), config)?;
        let client = request.client;
        let mut object = Object { class, parent: None, space: None, token: None };
        let mut handle = (client.get(), client.get());
        if class != Class::Root {
            if !parents(class).contains(&self.get(client, request.parent)?.class) {
                return Err(Status::InvalidParent.into());
            }
            object.parent = Some((client.get(), request.parent.get()));
            handle.1 = request.object.get();
        }
        if self.by_handle.contains_key(&handle) {
            return Err(Status::DuplicateHandle.into());
        }
        if self.by_handle.len() == MAX_OBJECTS {
            return Err(Status::InsufficientResources.into());
        }
        match class {
            Class::VaSpace => {
                self.spaces_made += 1;
                object.space = Some(self.spaces_made);
            }
            Class::ContextShare => object.space = Some(self.space(client, parse(parameters)?.0)?),
            Class::Channel => {
                let setup = self.channel_setup(client, &parse(parameters)?.0, vram)?;
                object.space = Some(setup.space);
                object.token = Some(channels.open(setup).ok_or(Status::InsufficientResources)?);
            }
            _ => {}
        }
        self.by_handle.insert(handle, object);
        Ok(())
    }

    /// Gives the tokens of the channels that go with the object.
    pub(super) fn free(&mut self, body: &[u8]) -> Result<Vec<u32>, Refusal> {
        let (Free { client, object, .. }, _) = parse(body)?;
        self.get(client, object)?;
        let mut removed = Vec::new();
        self.remove((client.get(), object.get()), &mut removed);
        Ok(removed.iter().filter_map(|object| object.token).collect())
    }

    pub(super) fn set_page_directory(&mut self, body: &[u8], vram: &Vram) -> Result<(), Refusal> {
        let (SetPageDirectory { client, va_space, root, .. }, _) = parse(body)?;
        let space = self.space(client, va_space)?;
        if !vram.holds(root.get(), 32) {
            return Err(Status::InvalidArgument.into());
        }
        self.roots.insert(space, root.get());
        Ok(())
    }

    fn channel_setup(
        &self,
        client: U32,
        parameters: &ChannelParameters,
        vram: &Vram,
    ) -> Result<Setup, Status> {
        let ChannelParameters { va_space, context_share, userd, .. } = *parameters;
        let space = self.space(client, if va_space != 0 { va_space } else { context_share })?;
        let base = userd.base.get();
        let userd = match userd.address_space.get() {
            MemoryDescriptor::HOST => Location::Host(BusAddr(base)),
            MemoryDescriptor::VRAM if vram.holds(base, USERD_GP_PUT + 4) => Location::Vram(base),
            _ => return Err(Status::InvalidArgument),
        };
        let (ring, entries) = (parameters.ring_address.get(), parameters.ring_entries.get());
        if !entries.is_power_of_two() || ring >= ADDRESS_LIMIT {
            return Err(Status::InvalidArgument);
        }
        Ok(Setup { space, ring, entries, userd })
    }
}

fn class(number: u32, config: &Config) -> Result<Class, Refusal> {
    match Class::from_repr(number) {
        Some(Class::AdaCompute) if config.silicon().0 == Architecture::Ampere => {
            Err(Status::InvalidClass.into())
        }
        Some(class) => Ok(class),
        None => {
            let what = format!("an object of class {number:#x}");
            Err(Refusal::Unsupported(Status::InvalidClass, what))
        }
    }
}

/// The structure at the start of an RPC's body, and what follows it.
pub fn parse<T: FromBytes>(body: &[u8]) -> Result<(T, &[u8]), Status> {
    T::read_from_prefix(body).map_err(|_| Status::InvalidParameters)
}

/// The classes that may be the parent of `class`.
fn parents(class: Class) -> &'static [Class] {
    match class {
        Class::Root => &[],
        Class::Device => &[Class::Root],
        Class::ContextShare => &[Class::ChannelGroup],
        Class::Channel => &[Class::Device, Class::ChannelGroup],
        Class::Copy | Class::AmpereCompute | Class::AdaCompute => &[Class::Channel],
        _ => &[Class::Device],
    }
}
