//! An NVIDIA GPU behind its PCIe function.
