//! One router, as its configuration spaces show it.

use std::time::Duration;

use egpusim_spec::usb4::registers::{adapter, lane, operation, pcie_adapter, router};
use egpusim_spec::usb4::{Drom, DromError, Route, Space};

use super::ring::{self, Address, Patience, Ring};
use crate::Cause;
use crate::link::{LinkError, Result};

/// Linux's limit.
const OPERATION_LIMIT: Duration = Duration::from_millis(500);
/// The first gap of each poll of a router: about one request's round trip.
pub const FIRST_GAP: Duration = Duration::from_micros(100);
/// More than any real adapter has, so that a chain that loops still ends.
const MOST_CAPABILITIES: usize = 16;

type Data = [u32; router::DATA_WORDS];

/// An adapter, and where its protocol's capability starts.
#[derive(Clone, Copy)]
pub struct Adapter {
    pub number: u8,
    pub capability: u16,
}

#[derive(Clone, Copy)]
pub struct Router {
    pub route: Route,
    pub vendor_id: u16,
    pub version: u32,
    /// The first lane of the cable. The second lane's adapter has the next number.
    pub lane: Adapter,
    pub pcie: Option<Adapter>,
}

impl Router {
    /// Reads the router's header and finds its adapters.
    pub async fn probe(ring: &Ring, route: Route) -> Result<Self> {
        let header = Address { route, space: Space::Router, adapter: 0, word: router::IDS };
        let [ids, topology, _, _, versions] = ring.read(header, Patience::USUAL).await?;
        let (mut lane, mut pcie) = (None, None);
        for number in 1..=router::HIGHEST_ADAPTER.get(topology) as u8 {
            let word = adapter::CAPABILITIES;
            let at = Address { route, space: Space::Adapter, adapter: number, word };
            let [first, kind] = ring.read(at, Patience::USUAL).await?;
            let (slot, id) = match adapter::TYPE.get(kind) {
                adapter::LANE => (&mut lane, lane::CAPABILITY),
                adapter::PCIE_DOWN | adapter::PCIE_UP => (&mut pcie, pcie_adapter::CAPABILITY),
                _ => continue,
            };
            if slot.is_none() {
                *slot = find_capability(ring, at, first, id).await?;
            }
        }
        let no_lanes = || incompatible(format!("{} has no lane adapter", ring::name(route)));
        Ok(Self {
            route,
            vendor_id: router::VENDOR.get(ids) as u16,
            version: router::VERSION.get(versions),
            lane: lane.ok_or_else(no_lanes)?,
            pcie,
        })
    }

    pub fn at(&self, space: Space, adapter: u8, word: u16) -> Address {
        Address { route: self.route, space, adapter, word }
    }

    /// A word of the router space.
    pub fn word(&self, word: u16) -> Address {
        self.at(Space::Router, 0, word)
    }

    /// A word of an adapter's capability.
    pub fn capability(&self, adapter: Adapter, offset: u16) -> Address {
        self.at(Space::Adapter, adapter.number, adapter.capability + offset)
    }

    /// Runs a router operation. `None` if the router does not know it, or it failed.
    pub async fn operate(
        &self,
        ring: &Ring,
        opcode: u32,
        metadata: u32,
        arguments: &[u32],
    ) -> Result<Option<Data>> {
        const WORDS: usize = router::DATA_WORDS + 2;
        // Arguments and opcode share one write, so that repeating it repeats the same operation.
        let mut words = [0; WORDS];
        words[..arguments.len()].copy_from_slice(arguments);
        words[router::DATA_WORDS..].copy_from_slice(&[metadata, opcode | router::OPERATION_VALID]);
        ring.write(self.word(router::DATA), &words).await?;
        let finished = ring.port.poll(FIRST_GAP, OPERATION_LIMIT, async || {
            match ring.read::<WORDS>(self.word(router::DATA), Patience::USUAL).await {
                Ok([.., status]) if status & router::OPERATION_VALID != 0 => None,
                outcome => Some(outcome),
            }
        });
        let [data @ .., _, status] = finished.await.unwrap_or_else(|| {
            let message = format!("{} never ends operation {opcode:#x}", ring::name(self.route));
            Err(LinkError::new(Cause::Timeout, message))
        })?;
        let failed = status & (router::OPERATION_UNSUPPORTED | router::OPERATION_STATUS.mask) != 0;
        Ok((!failed).then_some(data))
    }

    pub async fn read_drom(&self, ring: &Ring) -> Result<Drom> {
        let unreadable =
            |why: DromError| incompatible(format!("the enclosure's DROM is bad: {why}"));
        let (mut bytes, mut total) = (Vec::new(), Drom::HEAD_BYTES);
        while bytes.len() < total {
            let metadata = operation::DROM_ADDRESS.with(bytes.len() as u32 / 4)
                | operation::DROM_WORDS.with(router::DATA_WORDS as u32);
            let words = self.operate(ring, operation::DROM_READ, metadata, &[]).await?;
            let words = words.ok_or_else(|| incompatible("the enclosure has no DROM".into()))?;
            bytes.extend(words.map(u32::to_le_bytes).as_flattened());
            total = Drom::total_bytes(&bytes).map_err(unreadable)?;
        }
        Drom::decode(&bytes).map_err(unreadable)
    }

    /// The credits that the router wants a PCIe path to have, if it says.
    pub async fn preferred_credits(&self, ring: &Ring) -> Result<Option<u32>> {
        let wishes = self.operate(ring, operation::BUFFER_ALLOCATION, 0, &[]).await?;
        let is_pcie = |&word: &u32| operation::BUFFER_KIND.get(word) == operation::BUFFERS_FOR_PCIE;
        Ok(wishes
            .into_iter()
            .flatten()
            .find(is_pcie)
            .map(|word| operation::BUFFER_CREDITS.get(word)))
    }
}

async fn find_capability(ring: &Ring, at: Address, first: u32, id: u32) -> Result<Option<Adapter>> {
    let mut header = first;
    for _ in 0..MOST_CAPABILITIES {
        let word = adapter::NEXT_CAPABILITY.get(header) as u16;
        if word == 0 {
            break;
        }
        [header] = ring.read(Address { word, ..at }, Patience::USUAL).await?;
        if adapter::CAPABILITY_ID.get(header) == id {
            return Ok(Some(Adapter { number: at.adapter, capability: word }));
        }
    }
    Ok(None)
}

fn incompatible(message: String) -> LinkError {
    LinkError::new(Cause::IncompatibleDevice, message)
}
