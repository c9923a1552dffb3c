//! The tree of objects that a driver allocates.

use std::collections::BTreeMap;

use egpusim_spec::host::BusAddr;
use egpusim_spec::nvidia::engine::{ENGINES, HostEngine};
use egpusim_spec::nvidia::fifo::{ADDRESS_LIMIT, USERD_GP_PUT};
use egpusim_spec::nvidia::mmu::Location;
use egpusim_spec::nvidia::regs::Architecture;
use egpusim_spec::nvidia::rpc::*;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, FromZeros};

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
    /// No other object has had it. An address space and a group go by that of their object.
    serial: u32,
    /// The address space that it is, or that it belongs to.
    pub space: Option<u32>,
    /// The engine that a group is for.
    engine: Option<HostEngine>,
    /// A channel's token.
    pub token: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Objects {
    by_handle: BTreeMap<Handle, Object>,
    made: u32,
    /// The VRAM address of each address space's top table.
    pub roots: BTreeMap<u32, u64>,
}

impl Objects {
    pub fn get(&self, client: U32, object: U32) -> Result<Object, Status> {
        self.by_handle.get(&(client.get(), object.get())).copied().ok_or(Status::InvalidHandle)
    }

    pub fn space(&self, client: U32, object: U32) -> Result<u32, Status> {
        self.get(client, object)?.space.ok_or(Status::InvalidHandle)
    }

    /// Removes an object, those under it, and those that live in its address space.
    fn remove(&mut self, handle: Handle, removed: &mut Vec<Object>) {
        let Some(object) = self.by_handle.remove(&handle) else { return };
        removed.push(object);
        let depends =
            |other: &Object| other.parent == Some(handle) || other.space == Some(object.serial);
        let dependents: Vec<_> =
            self.by_handle.iter().filter(|(_, other)| depends(other)).map(|(&it, _)| it).collect();
        for dependent in dependents {
            self.remove(dependent, removed);
        }
        self.roots.remove(&object.serial);
    }

    fn make(&mut self, class: Class, parent: Option<Handle>) -> Object {
        self.made += 1;
        let space = matches!(class, Class::Device | Class::VaSpace).then_some(self.made);
        Object { class, parent, serial: self.made, space, engine: None, token: None }
    }

    /// Makes a client with a device and a subdevice. False if that client exists already.
    pub(super) fn provide(&mut self, handles: [u32; 3]) -> bool {
        let (client, mut parent) = (handles[0], None);
        if self.by_handle.contains_key(&(client, client)) {
            return false;
        }
        for (handle, class) in
            handles.into_iter().zip([Class::Root, Class::Device, Class::Subdevice])
        {
            let object = self.make(class, parent.replace((client, handle)));
            self.by_handle.insert((client, handle), object);
        }
        true
    }

    pub(super) fn allocate(
        &mut self,
        body: &[u8],
        config: &Config,
        vram: &Vram,
        channels: &mut Channels,
    ) -> Result<(), Refusal> {
        let (request, parameters) = parse::<Alloc>(body)?;
        let (class, client) = (class(request.class.get(), config)?, request.client);
        let is_root = class == Class::Root;
        let mut object =
            self.make(class, (!is_root).then_some((client.get(), request.parent.get())));
        let parent = if is_root { object } else { self.get(client, request.parent)? };
        if !may_have_parent(class, parent.class) {
            return Err(Status::InvalidParent.into());
        }
        let handle = (client.get(), if is_root { client } else { request.object }.get());
        if self.by_handle.contains_key(&handle) {
            return Err(Status::DuplicateHandle.into());
        }
        if self.by_handle.len() >= MAX_OBJECTS {
            return Err(Status::InsufficientResources.into());
        }
        // An address space that is not named is the parent's.
        let space =
            |named: U32| self.space(client, if named == 0 { request.parent } else { named });
        match class {
            Class::VaSpace if parse::<U32>(parameters).is_ok_and(|it| it.0 == DEVICE_VA_SPACE) => {
                object.space = parent.space;
            }
            Class::ChannelGroup => {
                let group = parse(parameters).map_or(GroupParameters::new_zeroed(), |it| it.0);
                object.space = Some(space(group.va_space)?);
                object.engine = engine(group.engine_type)?;
            }
            Class::ContextShare => object.space = Some(space(parse(parameters)?.0)?),
            Class::Channel | Class::VoltaChannel => {
                let (parameters, _) = parse::<ChannelParameters>(parameters)?;
                let ChannelParameters { va_space, context_share, engine_type, .. } = parameters;
                let space = space(if va_space != 0 { va_space } else { context_share })?;
                let engine = engine(engine_type)?.or(parent.engine);
                let group = match engine {
                    _ if parent.class == Class::ChannelGroup => parent.serial,
                    Some(_) => object.serial,
                    None => space,
                };
                let setup =
                    channel_setup(&parameters, space, engine.unwrap_or(ENGINES[0]), group, vram)?;
                object.space = Some(space);
                object.token = Some(channels.open(setup, parameters.id())?);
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
}

fn channel_setup(
    parameters: &ChannelParameters,
    space: u32,
    engine: HostEngine,
    group: u32,
    vram: &Vram,
) -> Result<Setup, Status> {
    let base = parameters.userd.base.get();
    let userd = match parameters.userd.address_space.get() {
        MemoryDescriptor::HOST => Location::Host(BusAddr(base)),
        MemoryDescriptor::VRAM if vram.holds(base, USERD_GP_PUT + 4) => Location::Vram(base),
        _ => return Err(Status::InvalidArgument),
    };
    let (ring, entries) = (parameters.ring_address.get(), parameters.ring_entries.get());
    if !entries.is_power_of_two() || ring >= ADDRESS_LIMIT {
        return Err(Status::InvalidArgument);
    }
    Ok(Setup { space, engine, group, ring, entries, userd })
}

/// The engine that an allocation names, if it names one.
fn engine(engine_type: U32) -> Result<Option<HostEngine>, Refusal> {
    let engine = HostEngine::of_type(engine_type.get());
    if engine.is_none() && engine_type != 0 {
        let what = format!("an engine of type {:#x}", engine_type.get());
        return Err(Refusal::Unsupported(Status::InvalidArgument, what));
    }
    Ok(engine)
}

fn class(number: u32, config: &Config) -> Result<Class, Refusal> {
    match Class::from_repr(number) {
        Some(Class::AdaCompute | Class::Ada3d) if config.silicon().0 == Architecture::Ampere => {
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

fn may_have_parent(class: Class, parent: Class) -> bool {
    use Class::*;
    match class {
        Root | Event => true,
        Device => parent == Root,
        I2c => parent == Subdevice,
        ContextShare => parent == ChannelGroup,
        Channel | VoltaChannel => matches!(parent, Device | ChannelGroup),
        Copy | TwoD | Ampere3d | Ada3d | AmpereCompute | AdaCompute => {
            matches!(parent, Channel | VoltaChannel)
        }
        VirtualMemory | Subdevice | Debugger | VaSpace | ChannelGroup => parent == Device,
    }
}
