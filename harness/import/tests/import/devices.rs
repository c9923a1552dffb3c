use egpusim_import::{Options, import, parse_address};

use crate::*;

/// A laptop with a GPU of its own, a disk, a dock's port, and an RTX 3090 behind Alpine Ridge.
const SCAN: &str = "\
pci 0000:00:00.0: [8086:3ec4] type 00 class 0x060000
pci 0000:01:00.0: [10de:1f36] type 00 class 0x030000
pci 0000:00:07.0: PCI bridge to [bus 04-2b]
pci 0000:00:07.1: PCI bridge to [bus 2c-50]
pci 0000:04:00.0: [8086:15d3] type 01 class 0x060400
pci 0000:04:00.0: PCI bridge to [bus 05-2b]
pci 0000:06:00.0: [10de:2204] type 00 class 0x030000
";

const WIFI_PORT: &str = "\
pcieport 0000:00:1c.5: PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)
pcieport 0000:00:1c.5:   device [8086:9d15] error status/mask=00000001/00002000
";

#[test]
fn other_devices_errors_are_ignored() {
    for log in [
        "pcieport 0000:00:1d.0: AER: Corrected error received: 0000:3d:00.0\nnvme 0000:3d:00.0:    [ 0] RxErr",
        WIFI_PORT,
        "DMAR: [DMA Read] Request device [00:02.0] fault addr 0",
        "thunderbolt 0-3: Example Thunderbolt Dock\nthunderbolt 0-3: device disconnected",
        &format!("May 02 18:39:32 host watcher[812]: {XID_79}"),
        &format!("{SCAN}NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus."),
        &format!(
            "{SCAN}thunderbolt 0-3: device disconnected\npcieport 0000:00:07.1: pciehp: Slot(4): Link Down"
        ),
    ] {
        assert_eq!(faults(log), [""; 0], "{log}");
    }
}

#[test]
fn the_user_can_say_which_device_is_meant() {
    let error = import(WIFI_PORT.as_bytes(), Options::default()).unwrap_err();
    assert!(error.to_string().contains("--device"));
    let options = Options { device: parse_address("0000:00:1c.5"), ..Options::default() };
    assert_eq!(import(WIFI_PORT.as_bytes(), options).unwrap().scenario().faults.len(), 1);
}

#[test]
fn the_machine_is_the_nearest_preset() {
    let text = imported(format!("{SCAN}{LINK_DOWN}")).to_toml(false);
    assert!(text.contains("link = \"tb3\"\ngpu = \"rtx3090\""), "{text}");
}

#[test]
fn each_of_two_gpus_has_its_own_faults() {
    let second = "NVRM: Xid (PCI:0000:2e:00): 48, An uncorrectable double bit error";
    let scenario = reread(&imported(dmesg(&[(1.0, XID_79), (2.0, second)])));
    let faults: Vec<_> = scenario.faults.iter().map(|it| (it.gpu, it.effect.kind().name)).collect();
    assert_eq!((scenario.machine.gpus, faults), (2, vec![(0, "off-bus"), (1, "ecc-error")]));
    assert!(egpusim_testbed::run(&scenario).passed());
}
