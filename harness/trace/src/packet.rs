//! A few words on what a recorded packet is.

use egpusim_machine::records::{pcie, usb4};
use egpusim_spec::pcie::dllp::{self, Dllp};
use egpusim_spec::pcie::tlp::Tlp;
use egpusim_spec::port::HostEvent;
use egpusim_spec::usb4::{Body, ControlPacket, Header, Received};

use crate::Entry;
use crate::access::Access;

impl Entry {
    /// What the entry's bytes say, if they are a packet of a kind that this release can decode.
    pub fn packet_summary(&self) -> Option<String> {
        let bytes = &self.detail[..];
        let decode_control = |pdf: u8| {
            let packet = ControlPacket::decode(pdf, bytes);
            packet.map_or_else(|error| format!("bad control packet: {error}"), control)
        };
        Some(match (self.known(), &self.values[..]) {
            (Some(pcie::TLP), _) => tlp(bytes),
            (Some(pcie::DLLP), _) => {
                Dllp::decode(bytes).map_or_else(|error| format!("bad DLLP: {error}"), dllp)
            }
            (Some(usb4::TRANSPORT), _) => transport(*bytes.first_chunk()?),
            (Some(usb4::CONTROL), &[_, pdf]) => decode_control(pdf as u8),
            _ => match Access::decode(self)? {
                Access::ControlSend { pdf, .. } | Access::Event(HostEvent::Control { pdf, .. }) => {
                    decode_control(pdf)
                }
                _ => return None,
            },
        })
    }

    /// `None` if the entry does not say which way it went.
    pub fn goes_to_host(&self) -> Option<bool> {
        self.field("to-host").map(|to_host| to_host != 0)
    }
}

fn tlp(frame: &[u8]) -> String {
    let Some((sequence, bytes)) = dllp::unframe(frame) else { return "TLP with a bad LCRC".into() };
    let Tlp { kind, header, .. } = match Tlp::decode(bytes) {
        Ok(tlp) => tlp,
        Err(error) => return format!("malformed TLP: {error}"),
    };
    let rest = match kind {
        _ if kind.is_config() || kind.is_message() => String::new(),
        _ if kind.class() == dllp::Class::Completion => {
            format!(" {}, {} bytes", header.status(), header.data_len())
        }
        _ => format!(" {}, {} bytes", header.data_address(), header.data_len()),
    };
    format!("#{sequence} {kind}{rest}")
}

fn dllp(packet: Dllp) -> String {
    match packet {
        Dllp::Ack(sequence) => format!("Ack #{sequence}"),
        Dllp::Nak(sequence) => format!("Nak #{sequence}"),
        Dllp::FlowControl(it) => {
            format!("{}_{} headers {}, data {}", it.phase, it.class, it.headers, it.data)
        }
        Dllp::Signal(signal) => signal.to_string(),
        _ => "other DLLP".into(),
    }
}

fn transport(header: [u8; 4]) -> String {
    let describe = |it: Header| format!("hop {}, PDF {}, {} bytes", it.hop, it.pdf, it.len);
    match Header::decode(header) {
        Received::Intact(header) => describe(header),
        Received::Corrected(header) => format!("{} (corrected)", describe(header)),
        Received::Uncorrectable => "header beyond correction".into(),
    }
}

fn control(ControlPacket { route, body }: ControlPacket) -> String {
    let what = match body {
        Body::ReadRequest(at) => format!("read {} {:#x}", at.space, at.address),
        Body::WriteRequest(at, _) => format!("write {} {:#x}", at.space, at.address),
        Body::ReadResponse(..) => "read response".into(),
        Body::WriteResponse(_) => "write response".into(),
        Body::Notification { code, adapter } => format!("{code} at adapter {adapter}"),
        Body::HotPlug { adapter, unplugged: true } => format!("unplug at adapter {adapter}"),
        Body::HotPlug { adapter, .. } => format!("plug at adapter {adapter}"),
        Body::HotPlugAck { .. } => "hot-plug acknowledgement".into(),
    };
    format!("route {:x}: {what}", route.0)
}
