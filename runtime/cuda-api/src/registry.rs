//! What nvcc's start-up code registers: fatbins, and the host addresses that stand for their
//! kernels and variables. It needs no machine, and a forked child keeps it.

use std::collections::BTreeMap;

use egpusim_cuda::Result;
use egpusim_ffi::{Address, Handle, Out, Text, entry};
use parking_lot::Mutex;

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { fatbins: BTreeMap::new(), symbols: BTreeMap::new(), issued: 0 });

struct Registry {
    fatbins: BTreeMap<Handle, Address>,
    symbols: BTreeMap<Address, Symbol>,
    issued: u64,
}

/// A kernel or a variable, as its fatbin names it.
#[derive(Clone)]
pub struct Symbol {
    pub fatbin: Handle,
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Kernel,
    Variable,
    /// Its host address is that of a pointer, which the runtime aims at the variable.
    Managed,
}

/// The fatbin's wrapper, while the library that holds it is loaded.
pub fn wrapper(fatbin: Handle) -> Option<Address> {
    REGISTRY.lock().fatbins.get(&fatbin).copied()
}

pub fn symbol(address: Address) -> Option<Symbol> {
    REGISTRY.lock().symbols.get(&address).cloned()
}

/// A fatbin's managed variables, with the addresses of the pointers to them.
pub fn managed(fatbin: Handle) -> Vec<(Address, String)> {
    let registry = REGISTRY.lock();
    let own =
        registry.symbols.iter().filter(|(_, it)| it.fatbin == fatbin && it.kind == Kind::Managed);
    own.map(|(&pointer, symbol)| (pointer, symbol.name.clone())).collect()
}

fn add(fatbin: Handle, address: Address, name: Text, kind: Kind) {
    if let Ok(name) = name.get() {
        // Each file that uses a template registers it, under the one address that the linker kept.
        let symbol = Symbol { fatbin, name: name.into_owned(), kind };
        REGISTRY.lock().symbols.entry(address).or_insert(symbol);
    }
}

#[entry(__cudaRegisterFatBinary)]
fn register_fatbin(wrapper: Address) -> Handle {
    let mut registry = REGISTRY.lock();
    registry.issued += 1;
    let fatbin = Handle(registry.issued * size_of::<Address>() as u64);
    registry.fatbins.insert(fatbin, wrapper);
    fatbin
}

/// Nothing is left to do: a fatbin is loaded when it is first used.
#[entry(__cudaRegisterFatBinaryEnd)]
fn end_fatbin(_fatbin: Handle) {}

#[entry(__cudaUnregisterFatBinary)]
fn unregister_fatbin(fatbin: Handle) {
    let mut registry = REGISTRY.lock();
    registry.fatbins.remove(&fatbin);
    registry.symbols.retain(|_, symbol| symbol.fatbin != fatbin);
}

#[entry(__cudaRegisterFunction)]
fn register_kernel(fatbin: Handle, stub: Address, _device_function: Address, name: Text) {
    add(fatbin, stub, name, Kind::Kernel);
}

#[entry(__cudaRegisterVar)]
fn register_variable(fatbin: Handle, shadow: Address, _device_address: Address, name: Text) {
    add(fatbin, shadow, name, Kind::Variable);
}

#[entry(__cudaRegisterManagedVar)]
fn register_managed(fatbin: Handle, pointer: Address, _device_address: Address, name: Text) {
    add(fatbin, pointer, name, Kind::Managed);
}

/// nvcc's stubs keep the answer for good, so it is the one name that outlives every context.
#[entry(__cudaGetKernel)]
fn kernel_of_stub(kernel: Out<Address>, stub: Address) -> Result<()> {
    kernel.set(stub)
}
