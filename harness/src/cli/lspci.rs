//! `egpusim lspci`: a connected machine's configuration space, as `lspci -xxxx` prints it.

use std::process::ExitCode;

use egpusim_spec::pcie::header;
use egpusim_spec::port::{Bdf, PortId};
use egpusim_testbed::Rig;

use super::options::Presets;
use super::{Result, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    presets: Presets,
}

pub fn run(args: &Args) -> Result {
    let rig = Rig::new(&args.presets.scenario()?);
    rig.connect().gpu(0).card()?;
    for (function, space) in rig.machine().config_dump(PortId(0)) {
        print(title(function, &space))?;
        for (offset, row) in (0..).step_by(16).zip(space.chunks(16)) {
            let bytes: Vec<_> = row.iter().map(|byte| format!("{byte:02x}")).collect();
            print(format_args!("{offset:02x}: {}", bytes.join(" ")))?;
        }
        print("")?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The line that `lspci` prints for a device that its database lacks.
fn title(function: Bdf, space: &[u8]) -> String {
    let word = |offset: u16| {
        u32::from_le_bytes(std::array::from_fn(|index| space[usize::from(offset) + index]))
    };
    let (ids, class) = (word(header::VENDOR_ID), word(header::REVISION));
    let name = match class >> 8 {
        header::CLASS_BRIDGE => "PCI bridge",
        header::CLASS_USB4 => "USB controller",
        header::CLASS_VGA => "VGA compatible controller",
        _ => "3D controller",
    };
    format!(
        "{function} {name}: Device {:04x}:{:04x} (rev {:02x})",
        ids as u16,
        ids >> 16,
        class as u8
    )
}
