//! The kinds of trace record that the fabric makes.

egpusim_sim::records! {
    /// The link has come up, or changed its width.
    LANES_UP = Notable "usb4" "lanes-up" ["lanes", "megabits-per-second"];
    /// The link has gone down. `announced` is 0 if no hot-plug event says so.
    LANES_DOWN = Notable "usb4" "lanes-down" ["announced"];
    /// One of two bonded lanes has lost its signal.
    LANE_LOST = Notable "usb4" "lane-lost" [];
    TUNNEL_UP = Notable "usb4" "tunnel-up" ["credits"];
    TUNNEL_DOWN = Notable "usb4" "tunnel-down" [];
    /// A header was beyond correction, so the link trains again.
    RETRAIN = Activity "usb4" "lanes-retrain" [];
    /// A router has served a read or a write.
    REQUEST = Activity "usb4" "control-request" ["route", "space", "address"];
    /// A request has reached routers that do not answer.
    UNANSWERED = Activity "usb4" "control-unanswered" [];
    /// Software asked for a register, operation or kind of packet that only real routers have.
    UNSUPPORTED = Unmodelled "usb4" "unsupported-control" [];
    /// Software sent a control packet that no router would take, or misused the rings.
    BAD_CONTROL = Misuse "usb4" "bad-control" [];
    /// Header and payload, as they arrive.
    TRANSPORT = Wire "usb4" "transport-packet" ["to-host"];
    /// A packet on the host's control ring.
    CONTROL = Wire "usb4" "control-packet" ["to-host", "pdf"];
}
