//! The GPU's trace records. Times in their values are picoseconds.

egpusim_sim::records! {
    /// Made when the power changes or the sensors are read.
    SAMPLE = Wire "gpu" "sample" ["millicelsius", "milliwatts", "clock_mhz"];
    /// How many channels have work for an engine.
    BUSY_QUEUE = Wire "gpu" "channel-queue" ["depth"];

    DOORBELL = Activity "gpu" "doorbell" ["channel"];
    /// The GSP has read a command, and not yet acted on it.
    RPC = Activity "gpu" "rpc" ["function"];
    /// A copy has ended. The sentence is its engine. `crc32` is 0 within VRAM, unless asked for.
    COPY = Activity "gpu" "copy" ["channel", "engine", "start", "bytes", "crc32"];
    /// The sentence is the kernel's name.
    KERNEL_START = Activity "gpu" "kernel-start" ["channel"];
    /// A kernel or a built-in command has ended. The sentence is its name, a space, and what bounded
    /// it. `busy` leaves out waiting for the link and for other channels.
    KERNEL = Activity "gpu" "kernel" ["channel", "start", "busy", "instructions"];

    XID = Notable "gpu" "xid" ["xid", "channel"];
    /// A kernel has stopped its channel through no fault of the hardware's. `kind` is a `FaultKind`.
    KERNEL_CRASH = Wire "gpu" "kernel-crash" ["kind"];
    GSP_CRASH = Notable "gpu" "gsp-crash" [];
    SLOWDOWN = Notable "gpu" "slowdown" ["on"];
    SUPPLY_ALARM = Notable "gpu" "supply-alarm" ["on"];
    SHUTDOWN = Notable "gpu" "shutdown" [];
    /// Made only if the reset lost something.
    RESET = Notable "gpu" "gpu-reset" ["depth"];

    /// The sentence names the register, method or RPC.
    UNSUPPORTED = Unmodelled "gpu" "unsupported" [];
}
