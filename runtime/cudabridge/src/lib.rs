//! CudaBridge's C interfaces, as the headers in `include/` declare them: the runtime (`cb*`), the
//! safety manager (`egpu_*`) and the log (`cb_log_*`). The `cuda*` names are the Runtime API's.

mod log;
mod machine;
mod notices;
mod runtime;
mod safety;
mod value;
mod watcher;
