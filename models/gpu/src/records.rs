//! The GPU's trace records. Times in their values are picoseconds.

egpusim_sim::records! {
    /// Made when the power changes or the sensors are read.
    SAMPLE = Wire "gpu" "sample" ["millicelsius", "milliwatts", "clock_mhz"];
    /// How many channels have work for an engine.
    BUSY_QUEUE = Wire "gpu" "channel-queue" ["depth"];

    DOORBELL = Activity "gpu" "doorbell" ["channel"];
    /// The GSP has read a command, and not yet acted on it.
    RPC = Activity "gpu" "rpc" ["function"];
    /// An engine has been given a copy.
    COPY_START = Wire "gpu" "copy-start" [];
    /// A copy has ended. The sentence is its engine. `crc32` is 0 within VRAM, unless asked for.
    COPY = Activity "gpu" "copy" ["channel", "engine", "start", "bytes", "crc32"];
    /// The sentence is the kernel's name.
    KERNEL_START = Activity "gpu" "kernel-start" ["channel"];
    /// A kernel or a built-in command has ended. The sentence is its name, a space, and what bounded
    /// it. `busy` leaves out waiting for the link and for other channels, even if the bound is `link`.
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

    // Findings. None is made for what an injected fault may have caused.
    /// A register, RPC, class, control command or method that only real cards have.
    UNSUPPORTED = Unmodelled "gpu" "unsupported" [];
    /// A BAR access past the end of VRAM or its mappings, to part of a register, or a write to what is read-only.
    BAD_ACCESS = Misuse "gpu" "bad-access" [];
    /// A falcon was started too soon, or the booter out of its order.
    BAD_BOOT = Misuse "gpu" "bad-boot" [];
    /// The GSP's queues make no sense, or an RPC has a wrong handle, parent or parameter.
    BAD_RPC = Misuse "gpu" "bad-rpc" [];
    /// A doorbell for a channel that is not open.
    BAD_DOORBELL = Misuse "gpu" "bad-doorbell" [];
    /// A ring or a method makes no sense, or names an address that the MMU refuses.
    BAD_COMMAND = Misuse "gpu" "bad-command" [];
}
