//! A deterministic simulator of an NVIDIA GPU on a Thunderbolt cable.
