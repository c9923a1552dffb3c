//! A made-up VBIOS: just the tables that lead a driver to FWSEC, whose image is blank.

use std::sync::LazyLock;

const BLOCK_BYTES: usize = 512;
const IMAGE_BYTES: usize = 0x1000;
const LAST_IMAGE: u8 = 0x80;
const BIT_HEADER: usize = 0x1b0;
const FALCON_DATA: usize = 0x200;
const UCODE_TABLE: usize = 0x210;
const DESCRIPTOR: usize = 0x1100;
/// The descriptor and one signature.
const DESCRIPTOR_BYTES: usize = 44 + 0x180;
const CODE_BYTES: usize = 0x100;
const DATA_BYTES: usize = 0x400;
/// Offsets in FWSEC's data.
const MAPPER: usize = 0x20;
const COMMAND_BUFFER: usize = 0x100;
const SIGNATURE_SLOT: usize = 0x200;

/// A base image, then an extension that holds FWSEC.
pub static ROM: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut rom = vec![0; 2 * IMAGE_BYTES];
    let mut put = |at: usize, bytes: &[u8]| rom[at..][..bytes.len()].copy_from_slice(bytes);
    let half = |value: usize| (value as u16).to_le_bytes();
    let word = |value: usize| (value as u32).to_le_bytes();

    for (start, code_type) in [(0, 0), (IMAGE_BYTES, 0xe0)] {
        put(start, &[0x55, 0xaa]);
        put(start + 0x18, &half(0x20));
        put(start + 0x20, b"PCIR");
        put(start + 0x30, &half(IMAGE_BYTES / BLOCK_BYTES));
        put(start + 0x34, &[code_type, if start == 0 { 0 } else { LAST_IMAGE }]);
    }

    // The BIOS information table: a 12-byte header and one 6-byte token, for falcon data.
    let header = b"\xff\xb8BIT\0\0\x01\x0c\x06\x01";
    put(BIT_HEADER, header);
    put(BIT_HEADER + header.len(), &[checksum(header)]);
    put(BIT_HEADER + 12, &[0x70, 2, 4, 0]);
    put(BIT_HEADER + 16, &half(FALCON_DATA));
    put(FALCON_DATA, &word(UCODE_TABLE));

    // A 6-byte header and one 6-byte entry, for production FWSEC.
    put(UCODE_TABLE, &[1, 6, 6, 1, 3, 44, 0x85, 0]);
    put(UCODE_TABLE + 8, &word(DESCRIPTOR));
    put(DESCRIPTOR, &word(DESCRIPTOR_BYTES << 16 | 3 << 8 | 1));
    put(DESCRIPTOR + 4, &word(CODE_BYTES + DATA_BYTES));
    put(DESCRIPTOR + 8, &word(SIGNATURE_SLOT));
    put(DESCRIPTOR + 20, &word(CODE_BYTES));
    put(DESCRIPTOR + 32, &word(DATA_BYTES));
    // The GSP's engine mask, the microcode's id, and one signature, for fuses that are not blown.
    put(DESCRIPTOR + 36, &[0, 4, 9, 1, 1, 0]);

    // FWSEC's interface: a header, an entry that leads to its command buffer, and a blank one,
    // since NVIDIA's driver wants two.
    let data = DESCRIPTOR + DESCRIPTOR_BYTES + CODE_BYTES;
    put(data, &[1, 4, 8, 2, 4, 0, 0, 0]);
    put(data + 8, &word(MAPPER));
    put(data + MAPPER + 8, &word(COMMAND_BUFFER));
    put(data + MAPPER + 12, &word(SIGNATURE_SLOT - COMMAND_BUFFER));
    rom[IMAGE_BYTES - 1] = checksum(&rom[..IMAGE_BYTES]);
    rom
});

/// The byte that makes these sum to zero.
fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, &byte| sum.wrapping_sub(byte))
}
