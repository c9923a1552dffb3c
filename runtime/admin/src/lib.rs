//! What `cudabridge-cli` and the C interfaces share: the user's settings, and a GPU described in
//! the terms of CudaBridge's interface.

mod control;
mod device;
mod health;
pub mod log;
mod settings;
mod texts;

pub use control::reset;
pub use device::{Connection, Design, Device, display_name, incompatibility};
pub use health::Metrics;
pub use settings::{BadFile, BadSetting, Settings};
pub use texts::{error_text, state_text};
