//! Every kind of trace record that the hardware makes.

pub use egpusim_gpu::records as gpu;
pub use egpusim_pcie::records as pcie;
use egpusim_sim::Kind;
pub use egpusim_usb4::records as usb4;

egpusim_sim::records! {
    SLEEP = Activity "host" "sleep" ["asleep"];
    /// What a plain slot's presence pin shows.
    PRESENCE = Activity "slot" "presence" ["present"];
}

/// The kinds of all the models.
pub fn kinds() -> impl Iterator<Item = &'static Kind> {
    [ALL, usb4::ALL, pcie::ALL, gpu::ALL].into_iter().flatten()
}
