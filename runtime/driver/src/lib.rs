//! The eGPU driver and its safety manager.
