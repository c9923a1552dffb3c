//! The whole machine: topology, presets and physical faults.
