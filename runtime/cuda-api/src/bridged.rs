//! The calls that CudaBridge's runtime also offers, under its own names and error numbers.

pub use crate::event::{create_plain as create_event, record as record_event};
pub use crate::module::{
    function as module_function, load as load_module, load_file as load_module_file,
    unload as unload_module,
};
pub use crate::stream::create_plain as create_stream;
