//! The engines that channels are made for, and the interrupt vectors that firmware assigns.
//!
//! Drivers read all of this from the GSP's tables. The layout is a GA102's, without video and
//! display; the vectors and register bases are guessed within the ranges that drivers check.

/// NV2080_ENGINE_TYPE_GRAPHICS.
pub const GRAPHICS: u32 = 1;
/// NV2080_ENGINE_TYPE_COPY0. The other copy engines follow it.
pub const COPY0: u32 = 9;

/// The vector of the GSP's falcon.
pub const GSP_VECTOR: u32 = 155;
/// A vector that does not exist.
pub const NO_VECTOR: u32 = u32::MAX;

/// An engine that takes its work from a runlist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostEngine {
    pub engine_type: u32,
    pub runlist: u32,
}

/// Graphics shares its runlist with two copy engines. The other three work alone.
pub const ENGINES: [HostEngine; 6] = [
    HostEngine { engine_type: GRAPHICS, runlist: 0 },
    HostEngine { engine_type: COPY0, runlist: 0 },
    HostEngine { engine_type: COPY0 + 1, runlist: 0 },
    HostEngine { engine_type: COPY0 + 2, runlist: 1 },
    HostEngine { engine_type: COPY0 + 3, runlist: 2 },
    HostEngine { engine_type: COPY0 + 4, runlist: 3 },
];

impl HostEngine {
    /// The engine of a type, if there is one.
    pub fn of_type(engine_type: u32) -> Option<Self> {
        ENGINES.into_iter().find(|engine| engine.engine_type == engine_type)
    }

    /// Its number among the copy engines, if it is one.
    pub const fn copy_index(self) -> Option<u32> {
        self.engine_type.checked_sub(COPY0)
    }

    /// Whether it is a copy engine with a runlist of its own.
    pub const fn only_copies(self) -> bool {
        self.runlist != 0
    }

    /// The vector that its runlist's channels raise.
    pub const fn non_stall_vector(self) -> u32 {
        32 + self.runlist
    }
}
