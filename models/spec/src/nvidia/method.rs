//! Methods, as byte offsets. They keep their values, so one that has not changed need not be sent.

/// Class c56f. These work on any subchannel.
pub mod host {
    use bitflags::bitflags;

    /// The usual subchannel.
    pub const SUBCHANNEL: u32 = 0;
    /// Methods from here on belong to the subchannel's engine.
    pub const FIRST_ENGINE_METHOD: u32 = 0x100;

    /// Binds the subchannel to the class in the low half. Invented: until then, compute and copy
    /// have their usual subchannels.
    pub const SET_OBJECT: u32 = 0x00;
    pub const NOP: u32 = 0x08;
    /// The older semaphore: the upper and lower address, the payload, and [`OldSemaphore`] flags.
    pub const SEMAPHORE_A: u32 = 0x10;
    pub const SEMAPHORE_B: u32 = 0x14;
    pub const SEMAPHORE_C: u32 = 0x18;
    pub const SEMAPHORE_D: u32 = 0x1c;
    /// Raises the non-stall vector of the channel's engine.
    pub const NON_STALL_INTERRUPT: u32 = 0x20;
    pub const FB_FLUSH: u32 = 0x24;
    /// The first of three operands of [`MEM_OP_D`].
    pub const MEM_OP_A: u32 = 0x28;
    pub const MEM_OP_C: u32 = 0x30;
    /// Has a [`MemoryOperation`] in 31:27.
    pub const MEM_OP_D: u32 = 0x34;
    /// Stores its value in the channel's USERD.
    pub const SET_REFERENCE: u32 = 0x50;
    pub const SEM_ADDR_LO: u32 = 0x5c;
    pub const SEM_ADDR_HI: u32 = 0x60;
    pub const SEM_PAYLOAD_LO: u32 = 0x64;
    pub const SEM_PAYLOAD_HI: u32 = 0x68;
    /// An [`Operation`] with [`Semaphore`] flags.
    pub const SEM_EXECUTE: u32 = 0x6c;
    pub const WFI: u32 = 0x78;
    pub const YIELD: u32 = 0x80;

    #[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
    #[repr(u32)]
    pub enum MemoryOperation {
        Membar = 5,
        TlbInvalidate = 9,
        TlbInvalidateTargeted = 0xa,
        L2PeermemInvalidate = 0xd,
        L2SysmemInvalidate = 0xe,
        L2CleanComptags = 0xf,
        L2FlushDirty = 0x10,
        L2WaitForSysPendingReads = 0x15,
    }

    /// An unmet acquire parks its own channel only. One in host memory is polled over the link,
    /// ever more slowly, and at once after any release or doorbell.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
    #[repr(u32)]
    pub enum Operation {
        AcquireEqual = 0,
        Release = 1,
        AcquireAtLeast = 2,
        /// At least, in arithmetic that wraps.
        AcquireCircular = 3,
        AcquireAnd = 4,
        AcquireNor = 5,
    }

    bitflags! {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Semaphore: u32 {
            /// The bits of the [`Operation`].
            const OPERATION = 7;
            const WAIT_FOR_IDLE = 1 << 20;
            const PAYLOAD_64 = 1 << 24;
            /// A release writes 16 bytes: the payload, then the time in nanoseconds.
            const TIMESTAMP = 1 << 25;
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct OldSemaphore: u32 {
            const ACQUIRE = 1;
            const RELEASE = 2;
            const ACQUIRE_CIRCULAR = 4;
            const ACQUIRE_AND = 8;
            const REDUCTION = 0x10;
            /// The bits of which one is set.
            const OPERATION = 0x1f;
            /// A release writes only the payload, and no time.
            const FOUR_BYTES = 1 << 24;
        }
    }
}

/// Class c7b5. Each address is two words, the upper first.
pub mod copy {
    use bitflags::bitflags;

    pub const SUBCHANNEL: u32 = 4;

    pub const SET_SEMAPHORE_A: u32 = 0x240;
    pub const SET_SEMAPHORE_B: u32 = 0x244;
    pub const SET_SEMAPHORE_PAYLOAD: u32 = 0x248;
    /// Where a physical source lies: 0 in VRAM, 1 or 2 in host memory.
    pub const SET_SRC_PHYS_MODE: u32 = 0x260;
    pub const SET_DST_PHYS_MODE: u32 = 0x264;
    /// [`Launch`] flags.
    pub const LAUNCH_DMA: u32 = 0x300;
    pub const OFFSET_IN_UPPER: u32 = 0x400;
    pub const OFFSET_IN_LOWER: u32 = 0x404;
    pub const OFFSET_OUT_UPPER: u32 = 0x408;
    pub const OFFSET_OUT_LOWER: u32 = 0x40c;
    pub const PITCH_IN: u32 = 0x410;
    pub const PITCH_OUT: u32 = 0x414;
    /// In bytes; for a fill, in elements.
    pub const LINE_LENGTH_IN: u32 = 0x418;
    pub const LINE_COUNT: u32 = 0x41c;
    pub const SET_REMAP_CONST_A: u32 = 0x700;
    pub const SET_REMAP_CONST_B: u32 = 0x704;
    /// See [`fill_components`]. Only constants can be remapped.
    pub const SET_REMAP_COMPONENTS: u32 = 0x708;

    /// A destination component's source in [`SET_REMAP_COMPONENTS`].
    pub const FROM_CONST_A: u32 = 4;
    /// A destination component's source in [`SET_REMAP_COMPONENTS`].
    pub const FROM_CONST_B: u32 = 5;

    /// The remap that fills with elements of 1, 2 or 4 bytes from [`SET_REMAP_CONST_A`].
    pub const fn fill_components(element_bytes: u32) -> u32 {
        FROM_CONST_A | (element_bytes - 1) << 16
    }

    bitflags! {
        /// The copy comes first, then the semaphore, then the interrupt.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Launch: u32 {
            const PIPELINED = 1 << 0;
            const NON_PIPELINED = 1 << 1;
            const FLUSH = 1 << 2;
            /// Writes the payload.
            const RELEASE_ONE_WORD = 1 << 3;
            /// Writes the payload, a zero word and the time in nanoseconds.
            const RELEASE_FOUR_WORDS = 1 << 4;
            const INTERRUPT = 1 << 6;
            const SOURCE_PITCH = 1 << 7;
            const DESTINATION_PITCH = 1 << 8;
            const MULTI_LINE = 1 << 9;
            /// Fills, and reads no source.
            const REMAP = 1 << 10;
            /// The address does not go through the MMU.
            const SOURCE_PHYSICAL = 1 << 12;
            const DESTINATION_PHYSICAL = 1 << 13;
            /// Invented: the second of four words is the CRC-32 (zlib's) of the bytes that this
            /// launch moved, as the GPU's end saw them, line after line.
            const CHECKSUM = 1 << 21;

            /// A plain copy.
            const COPY = Self::NON_PIPELINED.bits()
                | Self::SOURCE_PITCH.bits()
                | Self::DESTINATION_PITCH.bits();
        }
    }
}

/// Class 902d, as far as a watchdog uses it. Nothing is drawn.
pub mod two_d {
    pub const SUBCHANNEL: u32 = 3;

    pub const NO_OPERATION: u32 = 0x100;
    /// The upper and lower address of a notifier: the time in nanoseconds, then a status of 0.
    pub const SET_NOTIFY_A: u32 = 0x104;
    pub const SET_NOTIFY_B: u32 = 0x108;
    /// Writes the notifier. With 1, it also interrupts.
    pub const NOTIFY: u32 = 0x10c;
    pub const WAIT_FOR_IDLE: u32 = 0x110;
}

/// Classes c7c0 and c9c0.
pub mod compute {
    use zerocopy::little_endian::{U32, U64};

    use crate::nvidia::wire;

    pub const SUBCHANNEL: u32 = 1;

    pub const NO_OPERATION: u32 = 0x100;
    pub const WAIT_FOR_IDLE: u32 = 0x110;
    /// Inline-to-memory: the bytes to write.
    pub const LINE_LENGTH_IN: u32 = 0x180;
    /// Inline-to-memory: must be 1.
    pub const LINE_COUNT: u32 = 0x184;
    pub const OFFSET_OUT_UPPER: u32 = 0x188;
    pub const OFFSET_OUT: u32 = 0x18c;
    /// Takes [`INLINE_PITCH`], and starts an inline write.
    pub const LAUNCH_DMA: u32 = 0x1b0;
    /// Takes the bytes, four at a time.
    pub const LOAD_INLINE_DATA: u32 = 0x1b4;
    /// With [`INVALIDATE_INSTRUCTIONS`], must follow any change to code that has run.
    pub const INVALIDATE_SHADER_CACHES: u32 = 0x21c;
    /// The address of a QMD, shifted right by 8.
    pub const SEND_PCAS_A: u32 = 0x2b4;
    /// [`SCHEDULE`] launches that QMD.
    pub const SEND_SIGNALING_PCAS2_B: u32 = 0x2c0;
    pub const INVALIDATE_SHADER_CACHES_NO_WFI: u32 = 0x1698;
    /// Invented: takes a built-in command's arguments, a word at a time.
    pub const BUILT_IN_DATA: u32 = 0x3f00;
    /// Invented: runs a [`BuiltIn`] on the words given since the last one.
    pub const BUILT_IN_LAUNCH: u32 = 0x3f04;

    /// The windows and the backing of shared and local memory. PTX kernels need none of them.
    pub const SHADER_MEMORY_METHODS: [u32; 9] =
        [0x2a0, 0x2a4, 0x2e4, 0x2e8, 0x2ec, 0x790, 0x794, 0x7b0, 0x7b4];

    pub const INLINE_PITCH: u32 = 1;
    pub const INVALIDATE_INSTRUCTIONS: u32 = 1;
    /// PCAS_ACTION_PREFETCH_SCHEDULE.
    pub const SCHEDULE: u32 = 9;
    /// The most bytes of one inline write, or of one built-in command's arguments.
    pub const MAX_INLINE_BYTES: usize = 1 << 20;

    /// Invented: work that the GPU does itself, with no PTX.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::FromRepr)]
    #[strum(serialize_all = "kebab-case")]
    #[repr(u32)]
    pub enum BuiltIn {
        /// [`Burn`].
        Burn = 1,
        /// A library call's work.
        Routine = 2,
    }

    wire! {
        /// Keeps every SM busy.
        pub struct Burn {
            /// Of the core clock, so throttling makes it last longer.
            pub cycles: U64,
            /// At 100, the card draws its default power limit at its boost clock.
            pub intensity_percent: U32,
        }
    }
}
