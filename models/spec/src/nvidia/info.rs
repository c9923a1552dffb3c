//! What the GSP tells a driver about the card. Fields that it leaves zero are `unused`.

use zerocopy::little_endian::{U16, U32, U64};

use super::wire;

wire! {
    /// GspStaticConfigInfo.
    pub struct StaticInfo {
        pub unused_0: [u8; 28],
        /// 2 for a UUID in binary.
        pub uuid_flags: U32,
        pub uuid_bytes: U32,
        pub uuid: [u8; 16],
        pub unused_1: [u8; 292],
        pub region_count: U64,
        /// In order, covering all of VRAM.
        pub regions: [VramRegion; 16],
        pub unused_2: [u8; 84],
        /// A bit for each engine type.
        pub engines: U64,
        pub unused_3: [u8; 12],
        pub vram_bytes: U64,
        pub unused_4: U64,
        pub memory_bus_bits: U32,
        pub ram_type: U32,
        pub unused_5: U64,
        pub l2_bytes: U32,
        pub name: [u8; 64],
        pub unused_6: [u8; 212],
        /// The VRAM addresses of the top tables of BAR1 and of the instance BAR.
        pub bar_roots: [U64; 2],
        pub unused_7: [u8; 13],
        /// The driver, and not the GSP, writes the page tables of address spaces.
        pub has_split_address_spaces: u8,
        pub unused_8: [u8; 34],
        /// A client, its device and its subdevice, which the GSP has made for the driver.
        pub handles: [U32; 3],
        pub unused_9: [u8; 44],
    }

    /// NV2080_CTRL_CMD_FB_GET_FB_REGION_FB_REGION_INFO.
    pub struct VramRegion {
        pub first: U64,
        pub last: U64,
        /// Not zero if the driver may not use it.
        pub reserved_bytes: U64,
        pub performance: U32,
        pub supports_compression: u8,
        pub supports_display: u8,
        pub unused: [u8; 18],
    }

    /// NV2080_CTRL_INTERNAL_MEMSYS_GET_STATIC_CONFIG_PARAMS.
    pub struct MemorySystem {
        pub unused: [u8; 2],
        pub has_raw_comptags: u8,
        pub unused_middle: [u8; 5],
        pub l2_bytes: U64,
        pub has_partitions: U32,
        pub compression_page_bytes: U32,
        pub compression_page_shift: U32,
        pub ram_type: U32,
        pub l2_caches: U32,
        pub slices_per_cache: U32,
    }

    /// The start of NV2080_CTRL_INTERNAL_STATIC_GR_FLOORSWEEPING_MASKS.
    pub struct Floorsweeping {
        pub gpc_mask: U32,
        pub tpc_masks: [U32; 12],
        pub tpc_counts: [U32; 12],
        pub physical_gpc_mask: U32,
    }

    /// NV2080_CTRL_INTERNAL_GPU_GET_CHIP_INFO_PARAMS.
    pub struct ChipInfo {
        pub unused: [U32; 3],
        /// The device id above the vendor's.
        pub pci_id: U32,
        pub subsystem_id: U32,
        pub revision: U32,
        /// By NV_REG_BASE, and all ones for a block that is not there.
        pub register_bases: [U32; 16],
    }

    /// NV2080_CTRL_INTERNAL_DEVICE_INFO.
    pub struct Device {
        pub fault_id: U32,
        pub instance: U32,
        pub device_type: U32,
        pub reset_id: U32,
        pub register_base: U32,
        pub is_engine: U32,
        pub index_in_runlist: U32,
        pub runlist_base: U32,
        pub unused: [U32; 4],
    }

    /// NV2080_CTRL_FIFO_DEVICE_ENTRY.
    pub struct FifoEngine {
        /// The id of its class in NVIDIA's driver, above 8 bits of its instance.
        pub descriptor: U32,
        pub tag: U32,
        pub engine_type: U32,
        pub runlist: U32,
        pub fault_id: U32,
        pub rc_mask: U32,
        pub reset_id: U32,
        pub interrupt: U32,
        pub unit: U32,
        pub device_type: U32,
        pub instance: U32,
        pub runlist_base: U32,
        pub is_host_driven: U32,
        pub index_in_runlist: U32,
        pub channel_ram_base: U32,
        pub unused: U32,
        pub pbdma_ids: [U32; 2],
        pub pbdma_fault_ids: [U32; 2],
        pub pbdma_count: U32,
        pub name: [u8; 16],
    }

    /// NV2080_CTRL_INTERNAL_INTR_GET_KERNEL_TABLE_PARAMS.
    pub struct InterruptTable {
        pub count: U32,
        pub rows: [InterruptRow; 128],
        /// The first and last subtree of each NV2080_INTR_CATEGORY.
        pub subtrees: [[u8; 2]; 7],
    }

    /// NV2080_CTRL_INTERNAL_INTR_GET_KERNEL_TABLE_ENTRY.
    pub struct InterruptRow {
        /// MC_ENGINE_IDX.
        pub unit: U32,
        pub unused: U32,
        pub stall_vector: U32,
        pub non_stall_vector: U32,
    }

    /// NV2080_CTRL_BUS_PCI_BAR_INFO.
    pub struct BarInfo {
        pub flags: U32,
        pub mebibytes: U32,
        pub bytes: U64,
        pub address: U64,
    }

    /// NV2080_CTRL_INTERNAL_GET_EGPU_BRIDGE_INFO_PARAMS. The driver gives a bridge's ids.
    pub struct BridgeInfo {
        pub device_id: U16,
        pub subsystem_id: U16,
        pub is_egpu: u8,
        /// 3 for Thunderbolt 3.
        pub bus_type: u8,
    }
}

const _: () = assert!(size_of::<StaticInfo>() == 1656 && size_of::<FifoEngine>() == 100);
