//! Packets as pcapng, with one interface for each GPU, link and kind of packet.
//!
//! No link type is defined for USB4, and the one for PCIe has no format, so these use the types
//! reserved for private use. Each packet's comment says what it is.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::entry::PACKETS;
use crate::{Class, Entry, Error, Reader};

const SECTION_BLOCK: u32 = 0x0a0d_0d0a;
const INTERFACE_BLOCK: u32 = 1;
const PACKET_BLOCK: u32 = 6;
const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;

const COMMENT: u16 = 1;
const APPLICATION: u16 = 4;
const INTERFACE_NAME: u16 = 2;
const TIME_RESOLUTION: u16 = 9;
const PACKET_FLAGS: u16 = 2;

/// USER3. Wireshark reads USER2 as Apple's PKTAP.
const FIRST_LINK_TYPE: u32 = 150;
const MOST_INTERFACES: usize = 4096;

pub fn write(trace: &mut Reader, mut out: impl Write) -> Result<(), Error> {
    // Version 1.0, and a section of unknown length.
    let head = words(&[BYTE_ORDER_MAGIC, 1, u32::MAX, u32::MAX]);
    block(&mut out, SECTION_BLOCK, head, &[(APPLICATION, b"egpusim")])?;
    let mut interfaces = BTreeMap::new();
    for entry in trace {
        let entry = entry?;
        if entry.kind.class != Class::Packet {
            continue;
        }
        let (name, next) = (interface_name(&entry), interfaces.len());
        if !interfaces.contains_key(&name) {
            if next == MOST_INTERFACES {
                return Err(Error::TooManyTracks);
            }
            interface(&mut out, &name, &entry)?;
        }
        packet(&mut out, *interfaces.entry(name).or_insert(next as u32), &entry)?;
    }
    Ok(out.flush()?)
}

fn interface_name(entry: &Entry) -> String {
    let link = match entry.field("hop") {
        None => "usb4",
        Some(0) => "pcie-tunnel",
        Some(_) => "pcie-slot",
    };
    format!("gpu{}-{link}-{}", entry.gpu, entry.kind.name.trim_end_matches("-packet"))
}

fn interface(out: &mut impl Write, name: &str, first: &Entry) -> io::Result<()> {
    let kind = PACKETS.iter().position(|kind| first.is(kind)).unwrap_or(PACKETS.len());
    let options: [(u16, &[u8]); 2] = [(INTERFACE_NAME, name.as_bytes()), (TIME_RESOLUTION, &[9])];
    block(out, INTERFACE_BLOCK, words(&[FIRST_LINK_TYPE + kind as u32, 0]), &options)
}

fn packet(out: &mut impl Write, interface: u32, entry: &Entry) -> io::Result<()> {
    let (nanos, len) = (entry.time.elapsed().as_nanos(), entry.detail.len() as u32);
    let mut body = words(&[interface, (nanos >> 32) as u32, nanos as u32, len, len]);
    push_padded(&mut body, &entry.detail);
    // Inbound and outbound, as the host sees them.
    let flags = entry.goes_to_host().map_or(0, |to_host| if to_host { 1 } else { 2 });
    let comment = entry.packet_summary().unwrap_or_else(|| entry.kind.name.clone());
    block(
        out,
        PACKET_BLOCK,
        body,
        &[(COMMENT, comment.as_bytes()), (PACKET_FLAGS, &words(&[flags]))],
    )
}

fn block(
    out: &mut impl Write,
    kind: u32,
    mut body: Vec<u8>,
    options: &[(u16, &[u8])],
) -> io::Result<()> {
    for (code, value) in options.iter().chain(&[(0, &[][..])]) {
        body.extend([*code, value.len() as u16].map(u16::to_le_bytes).as_flattened());
        push_padded(&mut body, value);
    }
    let len = body.len() as u32 + 12;
    out.write_all(&[words(&[kind, len]), body, words(&[len])].concat())
}

fn push_padded(body: &mut Vec<u8>, bytes: &[u8]) {
    body.extend_from_slice(bytes);
    body.resize(body.len().next_multiple_of(4), 0);
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
