//! Made-up firmware for nouveau, NVIDIA's module and tinygrad: the right headers round blank images.
//!
//! The kernel's drivers check no hash, tinygrad's loader is replaced, and the model runs none of it.

/// The release whose RPCs the model speaks.
pub const VERSION: &str = "570.144";
/// nouveau's folders for the chips of our presets.
const CHIPS: [&str; 3] = ["ga102", "ga106", "ad102"];
const SIGNATURE_BYTES: u32 = 0x180;
const IMAGE_OFFSET: u32 = 0x400;
const IMAGE_BYTES: u32 = 0x400;

/// Every file, by its path under /lib/firmware.
pub fn files() -> Vec<(String, Vec<u8>)> {
    // NVIDIA's module has its boot loaders built in, and takes this file for Ada too.
    let mut files = vec![(format!("nvidia/{VERSION}/gsp_ga10x.bin"), gsp())];
    for chip in CHIPS {
        let images = [
            ("gsp", gsp()),
            ("bootloader", container(&[])),
            ("booter_load", booter()),
            ("booter_unload", booter()),
        ];
        for (name, image) in images {
            files.push((format!("nvidia/{chip}/gsp/{name}-{VERSION}.bin"), image));
        }
    }
    files
}

fn gsp() -> Vec<u8> {
    let blank = [0; 0x1000];
    // The sizes of its name and of its id, NT_GNU_BUILD_ID, the name, and an id of zeros.
    let build_id = [&words(&[4, 20, 3]), &b"GNU\0"[..], &[0; 20]].concat();
    elf(&[
        (".fwimage", &blank),
        (".fwsignature_ga10x", &blank),
        (".fwsignature_ad10x", &blank),
        (".note.gnu.build-id", &build_id),
        (".fwversion", format!("{VERSION}\0").as_bytes()),
    ])
}

/// NVIDIA's firmware container: six words, `header`, then a blank image.
fn container(header: &[u32]) -> Vec<u8> {
    let bytes = IMAGE_OFFSET + IMAGE_BYTES;
    let mut file = words(&[&[0x10de, 1, bytes, 24, IMAGE_OFFSET, IMAGE_BYTES], header].concat());
    file.resize(bytes as usize, 0);
    file
}

/// A signed image with one application, and one blank signature to patch in.
fn booter() -> Vec<u8> {
    // Where each part lies in the file.
    let (patch, metadata, load_header, signature) = (60, 72, 84, 0x100);
    let parts: [&[u32]; 5] = [
        &[signature, SIGNATURE_BYTES, patch, patch + 4, metadata, 12, patch + 8, load_header, 36],
        // The signature's place in the image, its index, and how many there are.
        &[0x210, 0, 1],
        // The fuse version, SEC2's engine mask, and the microcode's id.
        &[0, 1, 3],
        // The system's code and data, and the number of applications.
        &[0, 0x100, 0x200, 0x200, 1],
        // The application's code and data.
        &[0x100, 0x100, 0, 0],
    ];
    container(&parts.concat())
}

/// A 64-bit RISC-V ELF file with only these sections.
fn elf(sections: &[(&str, &[u8])]) -> Vec<u8> {
    const HEADER_BYTES: u32 = 64;
    const PROGBITS: u32 = 1;
    const STRTAB: u32 = 3;
    const RISCV: u32 = 243;

    let mut names = b"\0.shstrtab\0".to_vec();
    let (mut body, mut table) = (Vec::new(), vec![0; HEADER_BYTES as usize]);
    let mut add = |name: usize, kind: u32, content: &[u8]| {
        let (offset, bytes) = (HEADER_BYTES + body.len() as u32, content.len() as u32);
        table.extend(words(&[
            name as u32,
            kind,
            0,
            0,
            0,
            0,
            offset,
            0,
            bytes,
            0,
            0,
            0,
            1,
            0,
            0,
            0,
        ]));
        body.extend(content);
        body.resize(body.len().next_multiple_of(8), 0);
    };
    for (name, content) in sections {
        add(names.len(), PROGBITS, content);
        names.extend(name.bytes().chain([0]));
    }
    add(1, STRTAB, &names);

    let (table_offset, last) = (HEADER_BYTES + body.len() as u32, sections.len() as u32 + 1);
    let identity = *b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0";
    let places = words(&[RISCV << 16 | 2, 1, 0, 0, 0, 0, table_offset, 0, 0]);
    let sizes = words(&[HEADER_BYTES, HEADER_BYTES << 16, last << 16 | (last + 1)]);
    [&identity[..], &places, &sizes, &body, &table].concat()
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
