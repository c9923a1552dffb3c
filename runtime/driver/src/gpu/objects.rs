//! The RPCs that make, control and free the GSP's objects.

use egpusim_spec::nvidia::control::Command;
use egpusim_spec::nvidia::rpc::{
    Alloc, ChannelParameters, Class, Control, Free, Function, MemoryDescriptor, SetPageDirectory,
};
use egpusim_spec::nvidia::{fifo, mmu};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::gsp::Request;

pub(super) const CLIENT: u32 = 1;
pub(super) const DEVICE: u32 = 2;
pub(super) const SUBDEVICE: u32 = 3;

pub(super) fn alloc(parent: u32, object: u32, class: Class, parameters: &[u8]) -> Request {
    let head = Alloc {
        client: CLIENT.into(),
        parent: parent.into(),
        object: object.into(),
        class: (class as u32).into(),
        parameter_bytes: (parameters.len() as u32).into(),
        ..FromZeros::new_zeroed()
    };
    Request { function: Function::Alloc, body: [head.as_bytes(), parameters].concat() }
}

/// Allocates a channel under the device. Its ring is at a virtual address, its USERD in VRAM.
pub(super) fn channel(object: u32, va_space: u32, ring: u64, entries: u32, userd: u64) -> Request {
    let parameters = ChannelParameters {
        ring_address: ring.into(),
        ring_entries: entries.into(),
        va_space: va_space.into(),
        userd: MemoryDescriptor {
            base: userd.into(),
            bytes: fifo::USERD_BYTES.into(),
            address_space: MemoryDescriptor::VRAM.into(),
            cache_attribute: 0.into(),
        },
        ..FromZeros::new_zeroed()
    };
    alloc(DEVICE, object, Class::Channel, parameters.as_bytes())
}

pub(super) fn set_page_directory(va_space: u32, root: u64) -> Request {
    let body = SetPageDirectory {
        client: CLIENT.into(),
        device: DEVICE.into(),
        root: root.into(),
        entry_count: (1 << mmu::LEVELS[0].index_bits).into(),
        va_space: va_space.into(),
        ..FromZeros::new_zeroed()
    };
    Request { function: Function::SetPageDirectory, body: body.as_bytes().to_vec() }
}

/// Frees an object of the device, and all that depends on it.
pub(super) fn free(object: u32) -> Request {
    let body = Free {
        client: CLIENT.into(),
        parent: DEVICE.into(),
        object: object.into(),
        status: 0.into(),
    };
    Request { function: Function::Free, body: body.as_bytes().to_vec() }
}

pub(super) fn control(object: u32, command: Command, parameters: &[u8]) -> Request {
    let head = Control {
        client: CLIENT.into(),
        object: object.into(),
        command: (command as u32).into(),
        parameter_bytes: (parameters.len() as u32).into(),
        ..FromZeros::new_zeroed()
    };
    Request { function: Function::Control, body: [head.as_bytes(), parameters].concat() }
}

/// A control that only returns a `T`.
pub(super) fn query<T>(object: u32, command: Command) -> Request {
    control(object, command, &vec![0; size_of::<T>()])
}

/// What a control returned.
pub(super) fn answer<T: FromBytes>(reply: &[u8]) -> Option<T> {
    T::read_from_prefix(reply.get(size_of::<Control>()..)?).ok().map(|(answer, _)| answer)
}
