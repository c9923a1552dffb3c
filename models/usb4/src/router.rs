//! A router's four configuration spaces, and the operations that software starts through them.

use egpusim_spec::port::SecurityLevel;
use egpusim_spec::usb4::registers::{
    PathEntry, adapter, counters, lane, operation, pcie_adapter, router,
};
use egpusim_spec::usb4::{Access, Generation, Notification, Space, challenge_response};

use crate::cable::Cable;
use crate::pipe::Tally;
use crate::{Config, Side};

/// The adapter of the first lane, on both routers. The second lane's is the next.
pub const LANE_ADAPTER: u8 = 1;
/// The PCIe adapter, on both routers.
const PCIE_ADAPTER: u8 = 3;
const HOPS: u8 = 16;
/// Where each adapter's one capability starts.
const CAPABILITY: u16 = adapter::BASIC_WORDS;
const LANE_LINK: u16 = CAPABILITY + lane::LINK;

/// Words, indexed by their address.
#[derive(Clone, Debug)]
struct Words<const N: usize>([u32; N]);

impl<const N: usize> std::ops::Index<u16> for Words<N> {
    type Output = u32;

    fn index(&self, address: u16) -> &u32 {
        &self.0[usize::from(address)]
    }
}

impl<const N: usize> std::ops::IndexMut<u16> for Words<N> {
    fn index_mut(&mut self, address: u16) -> &mut u32 {
        &mut self.0[usize::from(address)]
    }
}

#[derive(Clone, Debug)]
struct Adapter {
    words: Words<{ CAPABILITY as usize + 2 }>,
    paths: Words<{ 2 * HOPS as usize }>,
    counters: Words<{ counters::WORDS }>,
}

impl Adapter {
    fn new(kind: u32, config: &Config) -> Self {
        let mut words = Words([0; _]);
        words[adapter::KIND] = kind;
        words[CAPABILITY] = match kind {
            adapter::LANE => {
                let widths =
                    if config.lanes > 1 { lane::SINGLE | lane::BONDED } else { lane::SINGLE };
                adapter::CAPABILITY_ID.with(lane::CAPABILITY)
                    | lane::SUPPORTED_SPEED.with(config.generation.code())
                    | lane::SUPPORTED_WIDTHS.with(widths)
            }
            adapter::PCIE_DOWN | adapter::PCIE_UP => {
                adapter::CAPABILITY_ID.with(pcie_adapter::CAPABILITY)
            }
            _ => 0,
        };
        if words[CAPABILITY] != 0 {
            words[adapter::CAPABILITIES] = adapter::NEXT_CAPABILITY.with(CAPABILITY.into());
        }
        Self { words, paths: Words([0; _]), counters: Words([0; _]) }
    }

    fn writable_bits(&self, address: u16) -> u32 {
        match (self.words[adapter::KIND], address) {
            (adapter::LANE, adapter::BUFFERS) => adapter::LOCK,
            (adapter::LANE, adapter::HEC_ERRORS..=adapter::ECC_ERRORS) => u32::MAX,
            (adapter::LANE, LANE_LINK) => lane::TARGET_WIDTH.mask | lane::DISABLE | lane::BOND,
            (adapter::PCIE_DOWN | adapter::PCIE_UP, CAPABILITY) => pcie_adapter::PATH_ENABLE,
            _ => 0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Router {
    words: Words<{ router::WORDS }>,
    /// Adapter 0 is the router's own control adapter.
    adapters: Vec<Adapter>,
}

impl Router {
    /// A router as it is after a reset.
    pub fn new(side: Side, config: &Config) -> Self {
        use SecurityLevel::{DpOnly, NoPcie, UsbOnly};
        let ((vendor, product), others): (_, &[u32]) = match (side, config.security) {
            (Side::Device, _) => (config.device_ids, &[adapter::PCIE_UP]),
            (Side::Host, DpOnly | UsbOnly | NoPcie) => {
                (config.host_ids, &[adapter::INACTIVE, adapter::HOST_INTERFACE])
            }
            (Side::Host, _) => (config.host_ids, &[adapter::PCIE_DOWN, adapter::HOST_INTERFACE]),
        };
        let kinds = [adapter::INACTIVE, adapter::LANE, adapter::LANE].iter().chain(others);
        let adapters: Vec<_> = kinds.map(|&kind| Adapter::new(kind, config)).collect();
        let version = match (config.tb3_mode, config.generation) {
            (_, Generation::Gen4) => router::USB4_V2,
            (true, _) => router::THUNDERBOLT_3,
            (false, _) => router::USB4_V1,
        };
        let mut words = Words([0; _]);
        words[router::IDS] =
            router::VENDOR.with(vendor.into()) | router::PRODUCT.with(product.into());
        words[router::TOPOLOGY] = router::HIGHEST_ADAPTER.with(adapters.len() as u32 - 1);
        words[router::VERSIONS] = router::VERSION.with(version) | router::PLUG_DELAY.with(255);
        if side == Side::Device {
            words[router::TOPOLOGY] |= router::UPSTREAM_ADAPTER.with(LANE_ADAPTER.into());
            words[router::UNIQUE_ID_HIGH] = (config.drom.unique_id >> 32) as u32;
            words[router::UNIQUE_ID_LOW] = config.drom.unique_id as u32;
        }
        let mut router = Self { words, adapters };
        router.forget_link();
        router
    }

    /// What an unplug does to the router that stays: the port locks, and bonding is forgotten.
    pub fn forget_link(&mut self) {
        let words = &mut self.adapters[usize::from(LANE_ADAPTER)].words;
        words[adapter::BUFFERS] |= adapter::LOCK;
        words[LANE_LINK] &= lane::DISABLE;
    }

    pub fn read(&mut self, access: Access) -> Result<Vec<u32>, Notification> {
        self.locate(access).map(|words| words.to_vec())
    }

    pub fn write(&mut self, access: Access, data: &[u32]) -> Result<(), Notification> {
        self.locate(access)?;
        let masks: Vec<_> =
            (access.address..).take(data.len()).map(|at| self.writable_bits(access, at)).collect();
        for ((word, value), mask) in self.locate(access)?.iter_mut().zip(data).zip(masks) {
            *word = *word & !mask | value & mask;
        }
        let ready = self.words[router::ROUTE_HIGH] & router::ROUTE_VALID != 0
            && self.words[router::CONTROL] & router::CONFIGURATION_VALID != 0;
        self.words[router::STATUS] = if ready { router::CONFIGURATION_READY } else { 0 };
        Ok(())
    }

    fn locate(&mut self, access: Access) -> Result<&mut [u32], Notification> {
        if !(1..=Access::MAX_WORDS).contains(&access.words) {
            return Err(Notification::BadLength);
        }
        let adapter = self.adapters.get_mut(usize::from(access.adapter));
        let space: &mut [u32] = match (access.space, adapter) {
            (Space::Router, _) => &mut self.words.0,
            (_, None) => return Err(Notification::BadAdapter),
            (Space::Adapter, Some(adapter)) => &mut adapter.words.0,
            (Space::Path, Some(adapter)) => &mut adapter.paths.0,
            (Space::Counters, Some(adapter)) => &mut adapter.counters.0,
        };
        let start = usize::from(access.address);
        space.get_mut(start..start + usize::from(access.words)).ok_or(Notification::BadAddress)
    }

    fn writable_bits(&self, access: Access, address: u16) -> u32 {
        match (access.space, address) {
            (Space::Path | Space::Counters, _) => u32::MAX,
            (Space::Adapter, _) => {
                self.adapters[usize::from(access.adapter)].writable_bits(address)
            }
            (Space::Router, router::TOPOLOGY) => router::DEPTH.mask,
            (Space::Router, router::VERSIONS) => router::PLUG_DELAY.mask,
            (Space::Router, router::ROUTE_LOW | router::ROUTE_HIGH | router::CONTROL) => u32::MAX,
            (Space::Router, router::DATA..=router::OPERATION) => u32::MAX,
            (Space::Router, _) => 0,
        }
    }

    /// Runs the operation that software has just started, if any. An unknown opcode is the error.
    pub fn operate(&mut self, config: &Config, key: Option<&[u8; 32]>) -> Result<(), u32> {
        const FAILED: u32 = router::OPERATION_STATUS.with(1);
        if self.words[router::OPERATION] & router::OPERATION_VALID == 0 {
            return Ok(());
        }
        let opcode = router::OPCODE.get(self.words[router::OPERATION]);
        let metadata = self.words[router::METADATA];
        let data = &mut self.words.0[router::DATA.into()..][..router::DATA_WORDS];
        let status = match (opcode, key) {
            (operation::DROM_READ, _) => {
                let mut rom = config.drom.encode();
                rom.resize(rom.len().next_multiple_of(4), 0);
                let words = rom.as_chunks().0.iter().copied().map(u32::from_le_bytes);
                let wanted = words
                    .skip(operation::DROM_ADDRESS.get(metadata) as usize)
                    .take(operation::DROM_WORDS.get(metadata) as usize);
                data.fill(0);
                for (slot, word) in data.iter_mut().zip(wanted) {
                    *slot = word;
                }
                0
            }
            (operation::BUFFER_ALLOCATION, _) => {
                data.fill(0);
                data[0] = operation::BUFFER_KIND.with(operation::BUFFERS_FOR_PCIE)
                    | operation::BUFFER_CREDITS.with(config.pcie_credits.into());
                0
            }
            (operation::CHALLENGE, Some(key)) => {
                let response = challenge_response(key, &std::array::from_fn(|index| data[index]));
                data[..response.len()].copy_from_slice(&response);
                0
            }
            (operation::CHALLENGE, None) => FAILED,
            _ => router::OPERATION_UNSUPPORTED,
        };
        self.words[router::OPERATION] = opcode | status;
        if status == router::OPERATION_UNSUPPORTED { Err(opcode) } else { Ok(()) }
    }

    /// Brings the registers that show the link up to date.
    pub fn show(&mut self, config: &Config, cable: &Cable, tunnel_up: bool, tally: Tally) {
        let width = if cable.width() > 1 { lane::BONDED } else { lane::SINGLE };
        let buffers = u32::from(config.lane_buffers) * u32::from(cable.width().max(1));
        for second in [false, true] {
            let words = &mut self.adapters[usize::from(LANE_ADAPTER + u8::from(second))].words;
            words[LANE_LINK] = words[LANE_LINK] & 0xffff
                | lane::SPEED.with(config.generation.code())
                | lane::WIDTH.with(width)
                | lane::STATE.with(cable.lane_state(config, second));
            words[adapter::BUFFERS] =
                words[adapter::BUFFERS] & adapter::LOCK | adapter::TOTAL_BUFFERS.with(buffers);
        }
        let pcie = &mut self.adapters[usize::from(PCIE_ADAPTER)].words[CAPABILITY];
        *pcie = *pcie & !pcie_adapter::LINK_UP | if tunnel_up { pcie_adapter::LINK_UP } else { 0 };
        self.count(tally);
    }

    fn count(&mut self, tally: Tally) {
        let Adapter { words, counters: set, .. } = &mut self.adapters[usize::from(LANE_ADAPTER)];
        let add = |word: &mut u32, more: u32| *word = word.saturating_add(more);
        add(&mut words[adapter::ECC_ERRORS], tally.headers_corrected);
        add(&mut words[adapter::HEC_ERRORS], tally.headers_dropped);
        add(&mut words[adapter::BAD_HOP_ERRORS], tally.misrouted);
        add(&mut set[counters::DROPPED], tally.headers_dropped.saturating_add(tally.misrouted));
        let (low, carry) = set[counters::RECEIVED_LOW].overflowing_add(tally.received);
        set[counters::RECEIVED_LOW] = low;
        add(&mut set[counters::RECEIVED_HIGH], carry.into());
    }

    fn lane_word(&self, address: u16) -> u32 {
        self.adapters[usize::from(LANE_ADAPTER)].words[address]
    }

    pub fn is_locked(&self) -> bool {
        self.lane_word(adapter::BUFFERS) & adapter::LOCK != 0
    }

    pub fn lane_is_disabled(&self) -> bool {
        self.lane_word(LANE_LINK) & lane::DISABLE != 0
    }

    pub fn targets_two_lanes(&self) -> bool {
        lane::TARGET_WIDTH.get(self.lane_word(LANE_LINK)) == lane::TARGET_DUAL
    }

    pub fn starts_bonding(&self) -> bool {
        self.lane_word(LANE_LINK) & lane::BOND != 0
    }

    pub fn plug_delay_ms(&self) -> u32 {
        router::PLUG_DELAY.get(self.words[router::VERSIONS])
    }

    /// Whether a device router has been given its route and told to tunnel PCIe.
    pub fn tunnels_pcie(&self) -> bool {
        self.words[router::STATUS] & router::CONFIGURATION_READY != 0
            && self.words[router::CONTROL] & router::PCIE_TUNNELLING_ON != 0
    }

    /// The entry that takes the PCIe adapter's packets to the lanes.
    pub fn path_from_pcie(&self) -> Option<PathEntry> {
        let entry = self.path(PCIE_ADAPTER, pcie_adapter::HOP)?;
        let enabled = self.adapters[usize::from(PCIE_ADAPTER)].words[CAPABILITY];
        (enabled & pcie_adapter::PATH_ENABLE != 0 && entry.out_adapter == LANE_ADAPTER)
            .then_some(entry)
    }

    /// The entry that takes the lanes' packets with HopID `hop` to the PCIe adapter.
    pub fn path_to_pcie(&self, hop: u8) -> Option<PathEntry> {
        self.path(LANE_ADAPTER, hop)
            .filter(|entry| (entry.out_adapter, entry.out_hop) == (PCIE_ADAPTER, pcie_adapter::HOP))
    }

    /// HopIDs below the PCIe adapter's are kept for control packets.
    fn path(&self, adapter: u8, hop: u8) -> Option<PathEntry> {
        let paths = &self.adapters[usize::from(adapter)].paths;
        let word =
            (pcie_adapter::HOP..HOPS).contains(&hop).then(|| paths[PathEntry::address(hop)])?;
        PathEntry::decode(word).filter(|entry| entry.credits > 0)
    }
}
