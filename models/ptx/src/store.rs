//! Where results are kept for other processes, if the program that hosts the machine has a place.
//!
//! Nothing that a simulation does or reports depends on what is found there.

use std::sync::OnceLock;

use xxhash_rust::xxh3::Xxh3;

static STORE: OnceLock<Box<dyn Store>> = OnceLock::new();

/// Keeps bytes under a key, and may forget them.
///
/// It decides what kernels do. So it must give back only what this same build put there, intact.
pub trait Store: Send + Sync {
    /// What was put under `key`.
    fn get(&self, key: Key) -> Option<Vec<u8>>;

    /// Keeps `bytes` if it can.
    fn put(&self, key: Key, bytes: &[u8]);
}

/// A hash of all that a result depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u128);

impl Key {
    /// For the result of this kind that is made from `parts`.
    pub fn new<'a>(kind: &str, parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hasher = Xxh3::new();
        hasher.update(kind.as_bytes());
        for part in parts {
            hasher.update(&part.len().to_le_bytes());
            hasher.update(part);
        }
        Self(hasher.digest128())
    }

    /// For a result that is made from this one and from `detail`.
    pub fn derive(self, kind: &str, detail: &[u8]) -> Self {
        Self::new(kind, [&self.0.to_le_bytes(), detail])
    }
}

/// Gives the process its store. Only the first call counts.
pub fn install(store: impl Store + 'static) {
    STORE.get_or_init(|| Box::new(store));
}

/// The process's store.
pub fn installed() -> Option<&'static dyn Store> {
    STORE.get().map(Box::as_ref)
}
