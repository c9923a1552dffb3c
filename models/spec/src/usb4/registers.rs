//! The words of the configuration spaces, and their fields.

/// Some adjacent bits of a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    low: u32,
    /// The field's bits, in place.
    pub mask: u32,
}

impl Field {
    pub(super) const fn bits(high: u32, low: u32) -> Self {
        Self { low, mask: u32::MAX >> (31 - high + low) << low }
    }

    pub const fn get(self, word: u32) -> u32 {
        (word & self.mask) >> self.low
    }

    /// A word with `value` in this field and zero elsewhere.
    pub const fn with(self, value: u32) -> u32 {
        value << self.low & self.mask
    }
}

/// The router space.
pub mod router {
    use super::Field;

    pub const IDS: u16 = 0;
    pub const VENDOR: Field = Field::bits(15, 0);
    pub const PRODUCT: Field = Field::bits(31, 16);

    pub const TOPOLOGY: u16 = 1;
    pub const FIRST_CAPABILITY: Field = Field::bits(7, 0);
    pub const UPSTREAM_ADAPTER: Field = Field::bits(13, 8);
    pub const HIGHEST_ADAPTER: Field = Field::bits(19, 14);
    pub const DEPTH: Field = Field::bits(22, 20);

    pub const ROUTE_LOW: u16 = 2;
    pub const ROUTE_HIGH: u16 = 3;
    /// Software has given the router its route.
    pub const ROUTE_VALID: u32 = 1 << 31;

    pub const VERSIONS: u16 = 4;
    /// Milliseconds between repeats of an event that nobody has acknowledged.
    pub const PLUG_DELAY: Field = Field::bits(7, 0);
    /// The version that the connection manager follows.
    pub const MANAGER_VERSION: Field = Field::bits(15, 8);
    pub const VERSION: Field = Field::bits(31, 24);
    pub const THUNDERBOLT_3: u32 = 0x10;
    pub const USB4_V1: u32 = 0x20;
    pub const USB4_V2: u32 = 0x40;

    pub const CONTROL: u16 = 5;
    pub const ENTER_SLEEP: u32 = 1 << 0;
    pub const PCIE_TUNNELLING_ON: u32 = 1 << 24;
    pub const CONFIGURATION_VALID: u32 = 1 << 31;

    pub const STATUS: u16 = 6;
    pub const SLEEP_READY: u32 = 1 << 0;
    pub const ROUTER_READY: u32 = 1 << 24;
    pub const CONFIGURATION_READY: u32 = 1 << 25;

    pub const UNIQUE_ID_HIGH: u16 = 7;
    pub const UNIQUE_ID_LOW: u16 = 8;

    /// An operation's arguments, and then its results.
    pub const DATA: u16 = 9;
    pub const DATA_WORDS: usize = 16;
    pub const METADATA: u16 = 25;
    pub const OPERATION: u16 = 26;
    pub const OPCODE: Field = Field::bits(15, 0);
    pub const OPERATION_STATUS: Field = Field::bits(29, 24);
    pub const OPERATION_UNSUPPORTED: u32 = 1 << 30;
    /// Software sets it to start an operation, and the router clears it when done.
    pub const OPERATION_VALID: u32 = 1 << 31;

    pub const WORDS: usize = 27;
}

/// Router operations.
pub mod operation {
    use super::Field;

    /// The metadata says which words of the DROM to put in the data words.
    pub const DROM_READ: u32 = 0x24;
    pub const DROM_ADDRESS: Field = Field::bits(14, 2);
    pub const DROM_WORDS: Field = Field::bits(19, 15);

    /// The size of a sector of the router's flash. A router that cannot be updated refuses it.
    pub const NVM_SECTOR_SIZE: u32 = 0x25;

    /// Each data word names a kind of tunnel and the credits that the router wants for it. The
    /// metadata counts them.
    pub const BUFFER_ALLOCATION: u32 = 0x33;
    pub const BUFFER_ENTRIES: Field = Field::bits(7, 0);
    pub const BUFFER_KIND: Field = Field::bits(15, 0);
    pub const BUFFER_CREDITS: Field = Field::bits(31, 16);
    pub const BUFFERS_FOR_PCIE: u32 = 4;
    pub const BUFFERS_FOR_HOST_INTERFACE: u32 = 5;

    /// Ours: on real hosts it is firmware that asks. Eight words of challenge become the response.
    pub const CHALLENGE: u32 = 0x8000;
}

/// The adapter space.
pub mod adapter {
    use super::Field;

    pub const CAPABILITIES: u16 = 1;
    /// In [`CAPABILITIES`], and in the first word of each capability.
    pub const NEXT_CAPABILITY: Field = Field::bits(7, 0);
    pub const CAPABILITY_ID: Field = Field::bits(15, 8);
    /// In [`CAPABILITIES`].
    pub const COUNTER_SETS: Field = Field::bits(18, 8);
    pub const HAS_COUNTERS: u32 = 1 << 19;

    pub const KIND: u16 = 2;
    pub const TYPE: Field = Field::bits(23, 0);
    pub const INACTIVE: u32 = 0;
    pub const LANE: u32 = 0x00_0001;
    pub const HOST_INTERFACE: u32 = 0x00_0002;
    pub const PCIE_DOWN: u32 = 0x10_0101;
    pub const PCIE_UP: u32 = 0x10_0102;

    pub const PLACE: u16 = 3;
    pub const NUMBER: Field = Field::bits(25, 20);

    pub const BUFFERS: u16 = 4;
    pub const TOTAL_BUFFERS: Field = Field::bits(29, 20);
    /// Control packets may not pass this lane adapter. Each unplug sets it.
    pub const LOCK: u32 = 1 << 31;
    /// The buffers of a lane adapter that are kept for control packets.
    pub const CONTROL_BUFFERS: u32 = 2;

    pub const HOPS: u16 = 5;
    pub const HIGHEST_HOP_IN: Field = Field::bits(10, 0);
    pub const HIGHEST_HOP_OUT: Field = Field::bits(21, 11);

    pub const HEC_ERRORS: u16 = 6;
    pub const BAD_HOP_ERRORS: u16 = 7;
    pub const ECC_ERRORS: u16 = 8;

    pub const BASIC_WORDS: u16 = 9;
}

/// A lane adapter's capability.
pub mod lane {
    use super::Field;

    pub const CAPABILITY: u32 = 1;

    pub const SUPPORTED: u16 = 0;
    pub const SUPPORTED_SPEED: Field = Field::bits(19, 16);
    pub const SUPPORTED_WIDTHS: Field = Field::bits(25, 20);

    pub const LINK: u16 = 1;
    pub const WORDS: u16 = 2;
    pub const TARGET_WIDTH: Field = Field::bits(5, 4);
    pub const TARGET_DUAL: u32 = 3;
    pub const DISABLE: u32 = 1 << 14;
    pub const BOND: u32 = 1 << 15;
    pub const SPEED: Field = Field::bits(19, 16);
    pub const WIDTH: Field = Field::bits(25, 20);
    pub const SINGLE: u32 = 1;
    pub const BONDED: u32 = 2;
    pub const STATE: Field = Field::bits(29, 26);
    pub const STATE_DISABLED: u32 = 0;
    pub const STATE_TRAINING: u32 = 1;
    /// CL0.
    pub const STATE_UP: u32 = 2;
    /// CLd.
    pub const STATE_UNPLUGGED: u32 = 7;
}

/// The USB4 port's capability, on the adapter of its first lane.
pub mod port {
    use super::Field;

    pub const CAPABILITY: u32 = 6;

    /// Starts an access to a register over the sideband. Its data are in the words after it.
    pub const SIDEBAND: u16 = 1;
    pub const SIDEBAND_TARGET: Field = Field::bits(18, 16);
    pub const OWN_ROUTER: u32 = 0;
    pub const NO_RESPONSE: u32 = 1 << 25;
    pub const PENDING: u32 = 1 << 31;

    pub const STATUS: u16 = 18;
    pub const BONDING_ENABLED: u32 = 1 << 8;
    pub const THUNDERBOLT_3_MODE: u32 = 1 << 9;

    pub const CONTROL: u16 = 19;
    /// Holds the link down, which resets the router at its other end.
    pub const DOWNSTREAM_RESET: u32 = 1 << 0;

    pub const WORDS: u16 = 20;
}

/// Time synchronisation: a capability of the router, and one of each lane adapter.
pub mod tmu {
    pub const CAPABILITY: u32 = 3;
    pub const ROUTER_WORDS: u16 = 26;
    /// The words that hold software's settings, with their bits.
    pub const ROUTER_SETTINGS: [(u16, u32); 6] =
        [(0, 0x0fff_0000), (3, 0xffff_0000), (15, !0), (18, !0), (22, !0), (23, !0)];
    pub const ADAPTER_WORDS: u16 = 10;
    pub const ADAPTER_SETTINGS: [(u16, u32); 4] = [(3, 1 << 29), (6, 0xe), (8, !0), (9, !0)];
}

/// The vendor's capabilities in a Thunderbolt 3 router's own space.
pub mod vendor {
    use super::Field;

    pub const CAPABILITY: u32 = 5;
    pub const ID: Field = Field::bits(23, 16);
    /// Zero in a long capability, whose second word has [`LONG_LENGTH`].
    pub const LENGTH: Field = Field::bits(31, 24);
    pub const LONG_LENGTH: Field = Field::bits(31, 16);

    /// Masks of plug events, and the pins of the flash that holds the DROM.
    pub mod plug_events {
        pub const ID: u32 = 1;
        pub const MASKS: u16 = 1;
        pub const FLASH: u16 = 4;
        pub const CLOCK: u32 = 1 << 0;
        pub const DESELECT: u32 = 1 << 1;
        pub const TO_FLASH: u32 = 1 << 2;
        pub const FROM_FLASH: u32 = 1 << 3;
        /// Gives software the pins.
        pub const BIT_BANG: u32 = 1 << 4;
        pub const FLASH_PRESENT: u32 = 1 << 7;
        /// The flash's command that reads, from the 16-bit address that follows it.
        pub const READ_COMMAND: u32 = 3;
        pub const DROM_ADDRESS: u16 = 12;
        pub const WORDS: u16 = 13;
    }

    pub mod time {
        pub const ID: u32 = 3;
        pub const CONTROL: u16 = 26;
        pub const WORDS: u16 = 27;
    }

    /// A common part, and then a part for each port.
    pub mod link_controller {
        use super::Field;

        pub const ID: u32 = 6;
        pub const SHAPE: u16 = 2;
        pub const PORTS: Field = Field::bits(3, 0);
        pub const COMMON_WORDS: Field = Field::bits(15, 8);
        pub const PORT_WORDS: Field = Field::bits(27, 16);
        /// Four words.
        pub const UUID: u16 = 3;

        /// In a port's part.
        pub const PORT_ATTRIBUTES: u16 = 0x8d;
        pub const BONDING_ENABLED: u32 = 1 << 12;
        /// In a port's part: what software has configured, and what may wake the router.
        pub const SLEEP_CONTROL: u16 = 0x96;
    }
}

/// A PCIe adapter's capability.
pub mod pcie_adapter {
    use super::Field;

    pub const CAPABILITY: u32 = 4;
    pub const LINK_UP: u32 = 1 << 16;
    /// The state of the link's training. Zero is Detect.
    pub const LTSSM: Field = Field::bits(28, 25);
    pub const L0: u32 = 6;
    pub const PATH_ENABLE: u32 = 1 << 31;
    /// The second word, of USB4 version 2.
    pub const OPTIONS: u16 = 1;
    pub const EXTENDED_ENCAPSULATION: u32 = 1 << 0;
    pub const WORDS: u16 = 2;
    /// The HopID that a tunnel has at both PCIe adapters.
    pub const HOP: u8 = 8;
    /// The credits of a path there. A USB4 router has them from its reset.
    pub const CREDITS: u8 = 7;
}

/// The counters space. Each adapter has one set: packets received, in two words, then dropped.
pub mod counters {
    pub const RECEIVED_LOW: u16 = 0;
    pub const RECEIVED_HIGH: u16 = 1;
    pub const DROPPED: u16 = 2;
    pub const WORDS: usize = 3;
}

/// An entry of the path space: where an adapter sends the packets that come in with one HopID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathEntry {
    pub out_adapter: u8,
    pub out_hop: u8,
    /// The incoming packets that the adapter has room for.
    pub credits: u8,
}

impl PathEntry {
    const OUT_HOP: Field = Field::bits(6, 0);
    const OUT_ADAPTER: Field = Field::bits(16, 11);
    pub const CREDITS: Field = Field::bits(23, 17);
    const VALID: u32 = 1 << 31;
    /// Weight 1, priority 3 and flow control both ways, which Linux gives PCIe.
    const PCIE_SCHEDULING: u32 = 1 | 3 << 8 | 3 << 24;
    pub const MAX_CREDITS: u8 = 127;

    /// Where the entry for `hop` starts.
    pub const fn address(hop: u8) -> u16 {
        2 * hop as u16
    }

    pub const fn encode(self) -> [u32; 2] {
        let routing = Self::OUT_HOP.with(self.out_hop as u32)
            | Self::OUT_ADAPTER.with(self.out_adapter as u32)
            | Self::CREDITS.with(self.credits as u32);
        [routing | Self::VALID, Self::PCIE_SCHEDULING]
    }

    /// The entry whose first word is `word`, if it is valid.
    pub fn decode(word: u32) -> Option<Self> {
        (word & Self::VALID != 0).then_some(Self {
            out_adapter: Self::OUT_ADAPTER.get(word) as u8,
            out_hop: Self::OUT_HOP.get(word) as u8,
            credits: Self::CREDITS.get(word) as u8,
        })
    }
}
