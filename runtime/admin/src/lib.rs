//! What `cudabridge-cli` and the C interfaces share: the user's settings, and a GPU described in
//! the terms of CudaBridge's interface.

mod settings;

pub use settings::Settings;
