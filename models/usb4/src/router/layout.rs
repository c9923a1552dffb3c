//! Lays out a router's spaces: which words there are, what a reset leaves in them, and which bits
//! software can change.

use std::ops::{Index, IndexMut};

use egpusim_spec::usb4::registers::vendor::{self, link_controller, plug_events, time};
use egpusim_spec::usb4::registers::{
    PathEntry, adapter, counters, lane, pcie_adapter, port, router, tmu,
};

use super::{HOPS, LANE_ADAPTER, flash};
use crate::Config;

/// Where an adapter has the capability of its protocol. A lane adapter has two more after it.
pub const PROTOCOL: u16 = adapter::BASIC_WORDS;
const ADAPTER_TMU: u16 = PROTOCOL + lane::WORDS;
pub const PORT: u16 = ADAPTER_TMU + tmu::ADAPTER_WORDS;

/// The router's capabilities. Only Thunderbolt 3 has those after the first.
const ROUTER_TMU: u16 = router::WORDS as u16;
pub const PLUG_EVENTS: u16 = ROUTER_TMU + tmu::ROUTER_WORDS;
const TIME: u16 = PLUG_EVENTS + plug_events::WORDS;
const LINK_CONTROLLER: u16 = TIME + time::WORDS;

/// Guessed: enough for every word that Linux uses. Alpine Ridge has two ports; ours wires the first.
const CONTROLLER_COMMON_WORDS: u16 = 0x20;
const CONTROLLER_PORT_WORDS: u16 = 0xb0;
const CONTROLLER_PORTS: u16 = 2;

#[derive(Clone, Copy, Debug, Default)]
pub struct Word {
    pub value: u32,
    pub writable: u32,
}

/// One configuration space. Indexing it by address gives the hardware's access to a word.
#[derive(Clone, Debug)]
pub struct Words(pub Vec<Word>);

impl Words {
    fn new(len: u16, writable: u32) -> Self {
        Self(vec![Word { value: 0, writable }; len.into()])
    }

    fn allow(&mut self, address: u16, bits: u32) {
        self.0[usize::from(address)].writable |= bits;
    }

    /// Appends a capability that starts at `at`, and points the word `link` at it.
    fn capability(&mut self, link: u16, at: u16, id: u32, len: u16) {
        self.0.resize((at + len).into(), Word::default());
        self[link] |= adapter::NEXT_CAPABILITY.with(at.into());
        self[at] = adapter::CAPABILITY_ID.with(id);
    }

    fn vendor_capability(&mut self, link: u16, at: u16, id: u32, len: u16) {
        self.capability(link, at, vendor::CAPABILITY, len);
        self[at] |= vendor::ID.with(id);
        if len <= u8::MAX.into() {
            self[at] |= vendor::LENGTH.with(len.into());
        } else {
            self[at + 1] = vendor::LONG_LENGTH.with(len.into());
        }
    }
}

impl Index<u16> for Words {
    type Output = u32;

    fn index(&self, address: u16) -> &u32 {
        &self.0[usize::from(address)].value
    }
}

impl IndexMut<u16> for Words {
    fn index_mut(&mut self, address: u16) -> &mut u32 {
        &mut self.0[usize::from(address)].value
    }
}

/// What a router says of itself.
pub struct Identity {
    pub ids: (u16, u16),
    pub version: u32,
    pub unique_id: u64,
    pub upstream_adapter: u8,
    pub highest_adapter: u8,
}

pub fn router_space(identity: &Identity, config: &Config) -> Words {
    let &Identity { ids: (vendor, product), version, unique_id, .. } = identity;
    let mut words = Words::new(ROUTER_TMU, 0);
    words[router::IDS] = router::VENDOR.with(vendor.into()) | router::PRODUCT.with(product.into());
    words[router::TOPOLOGY] = router::UPSTREAM_ADAPTER.with(identity.upstream_adapter.into())
        | router::HIGHEST_ADAPTER.with(identity.highest_adapter.into());
    words[router::VERSIONS] = router::VERSION.with(version) | router::PLUG_DELAY.with(255);
    words[router::UNIQUE_ID_HIGH] = (unique_id >> 32) as u32;
    words[router::UNIQUE_ID_LOW] = unique_id as u32;
    words.allow(router::TOPOLOGY, router::DEPTH.mask);
    words.allow(router::VERSIONS, router::PLUG_DELAY.mask | router::MANAGER_VERSION.mask);
    let whole = [router::ROUTE_LOW, router::ROUTE_HIGH, router::CONTROL];
    for address in whole.into_iter().chain(router::DATA..=router::OPERATION) {
        words.allow(address, u32::MAX);
    }
    words.capability(router::TOPOLOGY, ROUTER_TMU, tmu::CAPABILITY, tmu::ROUTER_WORDS);
    for (offset, bits) in tmu::ROUTER_SETTINGS {
        words.allow(ROUTER_TMU + offset, bits);
    }
    if version == router::THUNDERBOLT_3 {
        add_vendor_capabilities(&mut words, config);
    }
    words
}

fn add_vendor_capabilities(words: &mut Words, config: &Config) {
    use plug_events::{BIT_BANG, CLOCK, DESELECT, FLASH_PRESENT, TO_FLASH};
    words.vendor_capability(ROUTER_TMU, PLUG_EVENTS, plug_events::ID, plug_events::WORDS);
    words.allow(PLUG_EVENTS + plug_events::MASKS, u32::MAX);
    words.allow(PLUG_EVENTS + plug_events::FLASH, CLOCK | DESELECT | TO_FLASH | BIT_BANG);
    words[PLUG_EVENTS + plug_events::FLASH] = FLASH_PRESENT | DESELECT;
    words[PLUG_EVENTS + plug_events::DROM_ADDRESS] = flash::DROM_ADDRESS;

    words.vendor_capability(PLUG_EVENTS, TIME, time::ID, time::WORDS);
    words.allow(TIME + time::CONTROL, u32::MAX);

    let port_at = |port| CONTROLLER_COMMON_WORDS + port * CONTROLLER_PORT_WORDS;
    words.vendor_capability(TIME, LINK_CONTROLLER, link_controller::ID, port_at(CONTROLLER_PORTS));
    words[LINK_CONTROLLER + link_controller::SHAPE] = link_controller::PORTS
        .with(CONTROLLER_PORTS.into())
        | link_controller::COMMON_WORDS.with(CONTROLLER_COMMON_WORDS.into())
        | link_controller::PORT_WORDS.with(CONTROLLER_PORT_WORDS.into());
    let uuid = [words[router::UNIQUE_ID_LOW], words[router::UNIQUE_ID_HIGH], !0, !0];
    for (address, word) in (LINK_CONTROLLER + link_controller::UUID..).zip(uuid) {
        words[address] = word;
    }
    for port in 0..CONTROLLER_PORTS {
        words.allow(LINK_CONTROLLER + port_at(port) + link_controller::SLEEP_CONTROL, u32::MAX);
    }
    if config.lanes > 1 {
        words[LINK_CONTROLLER + port_at(0) + link_controller::PORT_ATTRIBUTES] =
            link_controller::BONDING_ENABLED;
    }
}

/// An adapter's three spaces.
#[derive(Clone, Debug)]
pub struct Adapter {
    pub words: Words,
    pub paths: Words,
    pub counters: Words,
}

impl Adapter {
    /// One of a router of this `version`.
    pub fn new(number: u8, kind: u32, version: u32, config: &Config) -> Self {
        let mut adapter = Self {
            words: Words::new(PROTOCOL + lane::WORDS, 0),
            paths: Words::new(PathEntry::address(HOPS), u32::MAX),
            counters: Words::new(counters::WORDS as u16, u32::MAX),
        };
        adapter.words[adapter::CAPABILITIES] =
            adapter::HAS_COUNTERS | adapter::COUNTER_SETS.with(1);
        adapter.words[adapter::KIND] = kind;
        adapter.words[adapter::PLACE] = adapter::NUMBER.with(number.into());
        match kind {
            adapter::LANE => adapter.make_lane(number, version, config),
            adapter::PCIE_DOWN | adapter::PCIE_UP => adapter.make_pcie(version),
            _ => {}
        }
        adapter
    }

    fn set_highest_hop(&mut self, hop: u8) {
        self.words[adapter::HOPS] =
            adapter::HIGHEST_HOP_IN.with(hop.into()) | adapter::HIGHEST_HOP_OUT.with(hop.into());
    }

    fn make_lane(&mut self, number: u8, version: u32, config: &Config) {
        self.set_highest_hop(HOPS - 1);
        self.paths[PathEntry::address(0)] = PathEntry::CREDITS.with(adapter::CONTROL_BUFFERS);
        let (words, can_bond) = (&mut self.words, config.lanes > 1);
        words.allow(adapter::BUFFERS, adapter::LOCK);
        for address in adapter::HEC_ERRORS..=adapter::ECC_ERRORS {
            words.allow(address, u32::MAX);
        }

        words.capability(adapter::CAPABILITIES, PROTOCOL, lane::CAPABILITY, lane::WORDS);
        let widths = if can_bond { lane::SINGLE | lane::BONDED } else { lane::SINGLE };
        words[PROTOCOL + lane::SUPPORTED] |= lane::SUPPORTED_SPEED.with(config.generation.code())
            | lane::SUPPORTED_WIDTHS.with(widths);
        words.allow(PROTOCOL + lane::LINK, lane::TARGET_WIDTH.mask | lane::DISABLE | lane::BOND);

        words.capability(PROTOCOL, ADAPTER_TMU, tmu::CAPABILITY, tmu::ADAPTER_WORDS);
        for (offset, bits) in tmu::ADAPTER_SETTINGS {
            words.allow(ADAPTER_TMU + offset, bits);
        }

        if number == LANE_ADAPTER && version != router::THUNDERBOLT_3 {
            words.capability(ADAPTER_TMU, PORT, port::CAPABILITY, port::WORDS);
            for offset in (port::SIDEBAND..port::STATUS).chain([port::CONTROL]) {
                words.allow(PORT + offset, u32::MAX);
            }
            if can_bond {
                words[PORT + port::STATUS] |= port::BONDING_ENABLED;
            }
            if config.tb3_mode {
                words[PORT + port::STATUS] |= port::THUNDERBOLT_3_MODE;
            }
        }
    }

    fn make_pcie(&mut self, version: u32) {
        use pcie_adapter::{CAPABILITY, CREDITS, HOP, WORDS};
        self.set_highest_hop(HOP);
        self.paths[PathEntry::address(HOP)] = PathEntry::CREDITS.with(CREDITS.into());
        self.words.capability(adapter::CAPABILITIES, PROTOCOL, CAPABILITY, WORDS);
        self.words.allow(PROTOCOL, pcie_adapter::PATH_ENABLE);
        if version >= router::USB4_V2 {
            self.words
                .allow(PROTOCOL + pcie_adapter::OPTIONS, pcie_adapter::EXTENDED_ENCAPSULATION);
        }
    }
}
