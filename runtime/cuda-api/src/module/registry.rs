//! What nvcc's start-up code registers: fatbins, and the host addresses that stand for their
//! kernels and variables. It needs no machine, and a forked child keeps it.
#![allow(unsafe_code, reason = "what is registered outlives the call")]

use std::collections::BTreeMap;

use egpusim_cuda::Result;
use egpusim_ffi::{Address, Handle, Hint, Out, Text, Void, entry};
use parking_lot::Mutex;

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { fatbins: BTreeMap::new(), symbols: BTreeMap::new(), issued: 0 });

struct Registry {
    fatbins: BTreeMap<Handle, Void<'static>>,
    symbols: BTreeMap<Address, Symbol>,
    issued: u64,
}

/// A kernel or a variable, as its fatbin names it.
#[derive(Clone)]
pub struct Symbol {
    pub fatbin: Handle,
    pub name: String,
    pub kind: Kind,
    on_host: Void<'static>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Kernel,
    Variable,
    /// Its host address is that of a pointer, which the runtime aims at the variable.
    Managed,
}

/// The fatbin's wrapper, while the library that holds it is loaded.
pub fn wrapper(fatbin: Handle) -> Option<Void<'static>> {
    REGISTRY.lock().fatbins.get(&fatbin).copied()
}

pub fn symbol(address: Address) -> Option<Symbol> {
    REGISTRY.lock().symbols.get(&address).cloned()
}

/// A fatbin's managed variables, with the addresses of the pointers to them.
pub fn managed(fatbin: Handle) -> Vec<(Void<'static>, String)> {
    let registry = REGISTRY.lock();
    let own =
        registry.symbols.iter().filter(|(_, it)| it.fatbin == fatbin && it.kind == Kind::Managed);
    own.map(|(_, symbol)| (symbol.on_host, symbol.name.clone())).collect()
}

#[entry(__cudaRegisterFunction(Kind::Kernel), __cudaRegisterVar(Kind::Variable))]
#[entry(__cudaRegisterManagedVar(Kind::Managed))]
fn register(kind: Kind, fatbin: Handle, address: Void, _mangled: Hint<Address>, name: Text) {
    if let Ok(name) = name.get() {
        // SAFETY: it is in the fatbin's own file, which unregisters it before it is unloaded.
        let on_host = unsafe { address.keep() };
        let symbol = Symbol { fatbin, name: name.into_owned(), kind, on_host };
        // Each file that uses a template registers it, under the one address that the linker kept.
        REGISTRY.lock().symbols.entry(*address).or_insert(symbol);
    }
}

#[entry(__cudaRegisterFatBinary)]
fn register_fatbin(wrapper: Void) -> Handle {
    let mut registry = REGISTRY.lock();
    registry.issued += 1;
    let fatbin = Handle(registry.issued * size_of::<Address>() as u64);
    // SAFETY: its file unregisters it before it is unloaded.
    registry.fatbins.insert(fatbin, unsafe { wrapper.keep() });
    fatbin
}

/// Nothing is left to do: a fatbin is loaded when it is first used.
#[entry(__cudaRegisterFatBinaryEnd)]
fn end_fatbin(_fatbin: Hint<Handle>) {}

#[entry(__cudaUnregisterFatBinary)]
fn unregister_fatbin(fatbin: Handle) {
    let mut registry = REGISTRY.lock();
    registry.fatbins.remove(&fatbin);
    registry.symbols.retain(|_, symbol| symbol.fatbin != fatbin);
}

/// nvcc's stubs keep the answer for good, so it is the one name that outlives every context.
#[entry(__cudaGetKernel)]
fn kernel_of_stub(kernel: Out<Address>, stub: Address) -> Result {
    kernel.set(stub)
}
