//! Control packets: big-endian words of route, body and CRC-32C. Inter-domain packets are left out.

use super::CRC32C;

/// The way from the host router to another: one adapter number for each hop, lowest byte first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route(pub u64);

impl Route {
    /// The host router itself.
    pub const HOST: Self = Self(0);
}

/// A router's four configuration spaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Space {
    Path,
    Adapter,
    Router,
    Counters,
}

/// Which words a read or a write is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub space: Space,
    /// In a response from the router space, the adapter that the request came in by.
    pub adapter: u8,
    /// In words, 13 bits.
    pub address: u16,
    pub words: u8,
    /// Two bits that tell a late response from the awaited one.
    pub sequence: u8,
}

impl Access {
    /// The most that fit in a transport packet.
    pub const MAX_WORDS: u8 = 60;

    /// Whether a response that names this access is the one to `request`.
    pub fn answers(self, request: Self) -> bool {
        let adapter = if self.space == Space::Router { request.adapter } else { self.adapter };
        Self { adapter, ..self } == request
    }

    fn encode(self) -> u32 {
        u32::from(self.address & 0x1fff)
            | u32::from(self.words & 0x3f) << 13
            | u32::from(self.adapter & 0x3f) << 19
            | (self.space as u32) << 25
            | u32::from(self.sequence & 3) << 27
    }

    fn decode(word: u32) -> Self {
        const SPACES: [Space; 4] = [Space::Path, Space::Adapter, Space::Router, Space::Counters];
        Self {
            space: SPACES[(word >> 25 & 3) as usize],
            adapter: (word >> 19 & 0x3f) as u8,
            address: (word & 0x1fff) as u16,
            words: (word >> 13 & 0x3f) as u8,
            sequence: (word >> 27 & 3) as u8,
        }
    }
}

/// Why a router refused a request, or what else it has to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::FromRepr)]
#[strum(serialize_all = "kebab-case")]
#[repr(u8)]
pub enum Notification {
    NotConnected = 0,
    LinkError = 1,
    BadAddress = 2,
    BadAdapter = 4,
    NotEnumerated = 8,
    NotUpstreamAdapter = 9,
    BadLength = 11,
    HecError = 12,
    FlowControlError = 13,
    PlugError = 14,
    Locked = 15,
    DisplayBandwidth = 32,
    RouterOperationDone = 33,
    PortOperationDone = 34,
    PcieWake = 35,
    DisplayConnectorChange = 36,
    DisplayDiscovery = 37,
    LinkRecovery = 38,
    AsymmetricLink = 39,
}

impl Notification {
    /// Whether a router sends it by itself, so that it answers no request.
    pub fn is_unasked(self) -> bool {
        matches!(self, Self::LinkError | Self::HecError | Self::FlowControlError)
            || self as u8 >= Self::DisplayBandwidth as u8
    }
}

/// What a control packet says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    ReadRequest(Access),
    ReadResponse(Access, Vec<u32>),
    WriteRequest(Access, Vec<u32>),
    WriteResponse(Access),
    Notification { code: Notification, adapter: u8 },
    HotPlug { adapter: u8, unplugged: bool },
    HotPlugAck { adapter: u8, unplugged: bool },
}

/// A packet on the control path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlPacket {
    /// The router that it is for, or from.
    pub route: Route,
    pub body: Body,
}

/// Why some bytes are not a control packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ControlError {
    #[error("its length does not fit its kind")]
    Length,
    #[error("its CRC is wrong")]
    Crc,
    #[error("PDF {0} is not supported")]
    Pdf(u8),
    #[error("notification code {0} is not supported")]
    Code(u8),
}

const READ: u8 = 1;
const WRITE: u8 = 2;
const NOTIFICATION: u8 = 3;
const HOT_PLUG: u8 = 5;
const HOT_PLUG_ACK_CODE: u8 = 7;
/// Set in the high word of the route on packets that go to the host.
const FROM_ROUTER: u32 = 1 << 31;

impl ControlPacket {
    /// The transport header's PDF, and the packet.
    pub fn encode(&self) -> (u8, Vec<u8>) {
        let notification = |code: u8, adapter: u8| u32::from(code) | u32::from(adapter & 0x3f) << 8;
        let (pdf, origin, first, data): (_, _, _, &[u32]) = match &self.body {
            Body::ReadRequest(access) => (READ, 0, access.encode(), &[]),
            Body::ReadResponse(access, data) => (READ, FROM_ROUTER, access.encode(), data),
            Body::WriteRequest(access, data) => (WRITE, 0, access.encode(), data),
            Body::WriteResponse(access) => (WRITE, FROM_ROUTER, access.encode(), &[]),
            &Body::Notification { code, adapter } => {
                (NOTIFICATION, FROM_ROUTER, notification(code as u8, adapter), &[])
            }
            &Body::HotPlug { adapter, unplugged } => {
                (HOT_PLUG, FROM_ROUTER, u32::from(adapter & 0x3f) | u32::from(unplugged) << 31, &[])
            }
            &Body::HotPlugAck { adapter, unplugged } => {
                let which = (2 | u32::from(unplugged)) << 30;
                (NOTIFICATION, 0, notification(HOT_PLUG_ACK_CODE, adapter) | which, &[])
            }
        };
        let head = [(self.route.0 >> 32) as u32 | origin, self.route.0 as u32, first];
        let mut bytes = Vec::with_capacity(4 * (head.len() + data.len() + 1));
        bytes.extend(head.iter().chain(data).flat_map(|word| word.to_be_bytes()));
        bytes.extend(CRC32C.checksum(&bytes).to_be_bytes());
        (pdf, bytes)
    }

    pub fn decode(pdf: u8, bytes: &[u8]) -> Result<Self, ControlError> {
        let ([high, low, first, data @ .., crc], []) = bytes.as_chunks::<4>() else {
            return Err(ControlError::Length);
        };
        if CRC32C.checksum(&bytes[..bytes.len() - 4]).to_be_bytes() != *crc {
            return Err(ControlError::Crc);
        }
        let [high, low, first] = [*high, *low, *first].map(u32::from_be_bytes);
        let data = data.iter().copied().map(u32::from_be_bytes).collect();
        Ok(Self {
            route: Route(u64::from(high & !FROM_ROUTER) << 32 | u64::from(low)),
            body: Body::decode(pdf, high & FROM_ROUTER != 0, first, data)?,
        })
    }
}

impl Body {
    fn decode(
        pdf: u8,
        from_router: bool,
        first: u32,
        data: Vec<u32>,
    ) -> Result<Self, ControlError> {
        let access = Access::decode(first);
        let carries_data = matches!((pdf, from_router), (READ, true) | (WRITE, false));
        if data.len() != if carries_data { access.words.into() } else { 0 } {
            return Err(ControlError::Length);
        }
        let (code, adapter) = (first as u8, (first >> 8 & 0x3f) as u8);
        Ok(match (pdf, from_router) {
            (READ, false) => Self::ReadRequest(access),
            (READ, true) => Self::ReadResponse(access, data),
            (WRITE, false) => Self::WriteRequest(access, data),
            (WRITE, true) => Self::WriteResponse(access),
            (NOTIFICATION, _) if code == HOT_PLUG_ACK_CODE => {
                Self::HotPlugAck { adapter, unplugged: first >> 30 == 3 }
            }
            (NOTIFICATION, _) => Self::Notification {
                code: Notification::from_repr(code).ok_or(ControlError::Code(code))?,
                adapter,
            },
            (HOT_PLUG, _) => Self::HotPlug { adapter: code & 0x3f, unplugged: first >> 31 == 1 },
            _ => return Err(ControlError::Pdf(pdf)),
        })
    }
}
