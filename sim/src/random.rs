//! One random stream for each component, so that a new draw in one does not reshuffle another.

use rand::SeedableRng;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A generator whose algorithm is published and fixed, unlike that of `rand`'s `StdRng`.
pub type Stream = rand_xoshiro::Xoshiro256PlusPlus;

/// The root of a tree of random streams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seed(pub u64);

impl Seed {
    /// The seed of a named part.
    pub fn child(self, name: &str) -> Self {
        Self(xxh3_64_with_seed(name.as_bytes(), self.0))
    }

    /// The seed of one of several like parts.
    pub fn nth(self, index: u64) -> Self {
        Self(xxh3_64_with_seed(&index.to_le_bytes(), self.0))
    }

    /// The stream of a named part.
    pub fn stream(self, name: &str) -> Stream {
        Stream::seed_from_u64(self.child(name).0)
    }
}

#[cfg(test)]
mod tests {
    use rand::RngCore;

    use super::*;

    #[test]
    fn streams_differ_by_seed_and_by_name() {
        let first = |seed: Seed, name| seed.stream(name).next_u64();
        assert_ne!(first(Seed(1), "link"), first(Seed(1), "gpu"));
        assert_ne!(first(Seed(1), "link"), first(Seed(2), "link"));
        assert_ne!(first(Seed(1).nth(0), "link"), first(Seed(1).nth(1), "link"));
    }

    /// Stored scenarios and traces depend on this value.
    #[test]
    fn output_is_stable_across_releases() {
        assert_eq!(Seed(1).stream("link").next_u64(), 11_254_201_907_926_804_297);
    }
}
