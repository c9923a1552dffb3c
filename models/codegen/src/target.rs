//! The instruction sets that there is an assembler for.

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// x86-64-v4.
    Avx512,
    /// x86-64-v3.
    Avx2,
    /// Armv8.0 in 64 bits.
    Neon,
}

impl Target {
    /// Those that this host can run, the best first.
    pub fn available() -> Vec<Self> {
        #[cfg(all(target_arch = "x86_64", unix))]
        {
            use std::arch::is_x86_feature_detected as has;
            let bits = has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt");
            let v3 = bits && has!("avx2") && has!("fma") && has!("f16c");
            let v4 = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
            let targets = [(Self::Avx512, v3 && v4), (Self::Avx2, v3)];
            targets.into_iter().filter_map(|(target, runs)| runs.then_some(target)).collect()
        }
        #[cfg(not(all(target_arch = "x86_64", unix)))]
        if cfg!(all(
            target_arch = "aarch64",
            target_endian = "little",
            any(target_os = "linux", target_os = "macos")
        )) {
            vec![Self::Neon]
        } else {
            Vec::new()
        }
    }

    /// The 32-bit lanes of a vector.
    pub const fn lanes(self) -> usize {
        match self {
            Self::Avx512 => 16,
            Self::Avx2 => 8,
            Self::Neon => 4,
        }
    }

    /// Whether it has registers for masks. Elsewhere a mask is a vector of all ones or all zeros.
    pub const fn has_masks(self) -> bool {
        matches!(self, Self::Avx512)
    }

    /// Whether [`Graph::set_flushing`](crate::Graph::set_flushing) can be used.
    pub const fn can_flush(self) -> bool {
        matches!(self, Self::Avx512 | Self::Avx2)
    }
}
