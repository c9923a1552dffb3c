//! The findings that a run can make, and that `[expect] findings` can name.

use egpusim_machine::records;
use egpusim_sim::Kind;

egpusim_sim::records! {
    /// A kernel or a library call stopped its channel, through the program's own fault.
    KERNEL_CRASH = Misuse "program" "kernel-crash" [];
    /// A kernel needs something that the simulator cannot run.
    KERNEL_REFUSED = Unmodelled "program" "kernel-refused" [];

    /// A guest's kernel has met a bug of its own, and killed a task.
    OOPS = Misuse "linux" "oops" [];
    PANIC = Misuse "linux" "panic" [];
    /// A guest's kernel reports a task or a CPU that is stuck.
    HUNG_TASK = Misuse "linux" "hung-task" [];
}

/// Every kind of finding, the hardware's first.
pub fn kinds() -> impl Iterator<Item = &'static Kind> {
    records::kinds().chain(ALL).filter(|kind| kind.level.is_finding())
}
