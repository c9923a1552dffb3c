//! The addresses that a guest gets for the hierarchy, and the options that tell it so.

use std::path::Path;

use egpusim_spec::port::PortId;
use egpusim_testbed::Rig;

const MIB: u64 = 1 << 20;
const BUSES_A_PORT: u64 = 8;
/// For the GPU's registers, which take 16 MiB.
const LOW_BYTES_A_PORT: u64 = 32 * MIB;
/// The largest BAR that 39 bits of physical address leave room for, as laptops have.
const LARGEST_HIGH_BAR: u64 = 256 << 30;
const GUEST_MEMORY: &str = "2G";

/// The sizes of the VMD's three BARs.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    /// Configuration spaces, at 1 MiB a bus.
    pub config: u64,
    /// BARs that are not prefetchable.
    pub low: u64,
    pub high: u64,
    high_bytes_a_port: u64,
}

impl Windows {
    /// For each device that is removed below a VMD, Linux drops a reference to the IOMMU group's
    /// cache tag that it never took. Without the tag it invalidates nothing, so QEMU hears of no more
    /// mappings. Each idle function beside the VMD holds one more reference.
    pub const SPARE_FUNCTIONS: u32 = 7;

    /// Gives each port the window that the machine's firmware would.
    pub(super) fn of(rig: &Rig) -> Self {
        let config = &rig.scenario().machine;
        let ports = u64::from(config.gpus);
        let window_of = |port| rig.machine().port_info(PortId(port)).high_window;
        let windows = (0..config.gpus).map(window_of).map(|window| window.end - window.start);
        let window = windows.min().unwrap_or(0);
        let bar1 = config.parameters().into_iter().find(|figure| figure.key == "bar1");
        // Firmware would align the window for BAR1. Linux aligns it to 1 MiB, and so needs more.
        let slack = bar1.map_or(0, |figure| figure.value as u64).min(window);
        let high_bytes_a_port = (window + slack).min(LARGEST_HIGH_BAR / ports).max(2 * MIB) - MIB;
        Self {
            config: (ports * (BUSES_A_PORT + 1) + 1).next_power_of_two() * MIB,
            low: (ports * (LOW_BYTES_A_PORT + MIB)).next_power_of_two(),
            // The first MiB is lost to the VMD's own MSI-X table.
            high: (ports * high_bytes_a_port + MIB).next_power_of_two(),
            high_bytes_a_port,
        }
    }

    /// Words for the kernel's command line. Nothing else sizes a port that is empty at boot.
    pub fn kernel_options(&self) -> String {
        let [low, high] = [LOW_BYTES_A_PORT, self.high_bytes_a_port].map(|bytes| bytes / MIB);
        let sizes = format!("hpbussize={BUSES_A_PORT},hpmmiosize={low}M,hpmmioprefsize={high}M");
        format!("pcie_ports=native pci={sizes}")
    }

    /// QEMU's options for a machine with the device, and an IOMMU that the guest may use.
    pub fn qemu_options(socket: &Path) -> Vec<[String; 2]> {
        let device = serde_json::json!({
            "driver": "vfio-user-pci",
            "socket": { "type": "unix", "path": socket.to_string_lossy() },
            "x-msg-timeout": 600_000,
            "addr": "10.0",
            "multifunction": true,
        });
        let spare = |function| ["-device".into(), format!("pci-testdev,addr=10.{function}")];
        let options = [
            ["-machine", "q35,memory-backend=ram"],
            // With AMD as the vendor, a large BAR lands in a range that Linux holds back.
            ["-cpu", "qemu64,vendor=GenuineIntel,phys-bits=39,host-phys-bits=off"],
            ["-m", GUEST_MEMORY],
            ["-object", &format!("memory-backend-memfd,id=ram,size={GUEST_MEMORY},share=on")],
            ["-device", "intel-iommu,caching-mode=on,intremap=off,aw-bits=39"],
            ["-device", &device.to_string()],
        ];
        let options = options.into_iter().map(|option| option.map(String::from));
        options.chain((1..=Self::SPARE_FUNCTIONS).map(spare)).collect()
    }
}
