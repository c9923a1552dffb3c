//! The CUDA core: contexts, memory, streams, events and modules.
