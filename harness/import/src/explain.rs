//! What may lie behind each symptom, and what a log cannot settle.

use crate::event::Symptom;

pub struct Explanation {
    /// What the lines show.
    pub seen: &'static str,
    /// The likeliest first, with the fault that stands for each.
    pub candidates: &'static [&'static str],
    pub undecidable: &'static str,
}

const fn entry(
    seen: &'static str,
    candidates: &'static [&'static str],
    undecidable: &'static str,
) -> Explanation {
    Explanation { seen, candidates, undecidable }
}

pub fn explain(symptom: Symptom) -> Explanation {
    use Symptom::*;
    match symptom {
        Corrected(_) | Replays { .. } => entry(
            "packets were damaged or lost, and sent again",
            &[
                "a marginal cable, riser or slot (bit-errors, crc-error, drop-packet)",
                "the link changing speed or power state",
            ],
            "the error rate, since the kernel limits these lines and counts no traffic; nor a lost packet from a damaged one",
        ),
        Uncorrected | CompletionTimeout => entry(
            "a PCIe request went unanswered",
            &[
                "a completion lost while the link changed speed (completion-timeout)",
                "a link that stopped moving (credit-stall)",
                "the GPU going away (off-bus)",
            ],
            "where the request or its completion was lost",
        ),
        Malformed | Poisoned => entry(
            "a packet passed the link's CRC and was still unusable",
            &[
                "a bridge or the GPU damaged it (malformed-tlp, poison)",
                "two ports that disagree on the payload size",
            ],
            "which device made the packet bad; `egpusim decode tlp` reads a TLP Header line",
        ),
        FlowControl => entry(
            "a link stopped returning credits",
            &["a receiver that has stopped draining (credit-stall)"],
            "why the receiver stopped",
        ),
        Corruption => entry(
            "data arrived changed, with no error on any link",
            &[
                "a bad buffer inside the enclosure's switch (silent-corruption)",
                "bad memory at either end",
            ],
            "where between the two checksums the data changed",
        ),
        StartFailed | GspSilent => entry(
            "the GPU's firmware did not start, or stopped answering",
            &[
                "firmware that hung, or is left from an earlier start (gsp-timeout)",
                "its DMA being blocked (iommu-fault)",
                "a blip of the link (link-flap)",
            ],
            "hung firmware from firmware that cannot reach its queue in host memory",
        ),
        Hang => entry(
            "an engine stopped making progress",
            &[
                "a hung engine (gpu-hang)",
                "a kernel that never ends",
                "a lost interrupt (lost-interrupt)",
            ],
            "a fault of the hardware from one of the program",
        ),
        MmuFault => entry(
            "the GPU's MMU refused an address",
            &[
                "a bad pointer in a program",
                "page tables that were damaged or unreadable (mmu-fault)",
            ],
            "a program's bug from a hardware fault, unless it comes with every program",
        ),
        Ecc => entry(
            "VRAM had an uncorrectable error",
            &["failing or overheated memory (ecc-error)"],
            "a single upset from a bad chip, unless it repeats",
        ),
        IommuFault => entry(
            "the IOMMU stopped the GPU's DMA",
            &[
                "the IOMMU's rules for external devices (iommu-fault)",
                "a driver that unmapped memory still in use",
            ],
            "whether the address was ever mapped",
        ),
        OffBus => entry(
            "the GPU stopped answering while no cable event was logged",
            &[
                "the GPU's link failing, often as it leaves an idle state (off-bus)",
                "the supply dipping (power-sag)",
                "heat (thermal-trip)",
                "the cable, if its lines are missing (link-drop)",
            ],
            "any of these from the others: each reads as all ones. Telemetry from before the failure can",
        ),
        LinkDown => entry(
            "the link to the enclosure went down",
            &[
                "the cable pulled, loose or marginal (link-drop)",
                "the enclosure's supply or controller resetting (power-sag)",
            ],
            "a pulled cable from an enclosure that lost power, nor a deliberate unplug from a failure",
        ),
        LaneLost => entry(
            "the link ran on fewer lanes",
            &["a damaged cable or contact (lane-loss)", "a cable that is not rated for both lanes"],
            "which end, or which contact, is at fault",
        ),
        ControlTimeout => entry(
            "a Thunderbolt router did not answer",
            &["a hung router or retimer (control-timeout)", "noise on the cable (bit-errors)"],
            "a request that was lost from an answer that was",
        ),
        Unauthorised => entry(
            "the enclosure was given no PCIe tunnel",
            &[
                "a device that is not approved, or whose key has changed (auth-refused)",
                "a security level that allows no PCIe",
            ],
            "a missing approval from a wrong key",
        ),
        NoBarSpace { .. } => entry(
            "there was no room for one of the GPU's BARs",
            &[
                "hot-plug windows that the firmware made too small (bar-space)",
                "another device holding the room",
            ],
            "how much room there would be with other firmware settings",
        ),
        WeakSupply { .. } => entry(
            "the GPU's supply could not keep up",
            &["a weak supply or a loose power cable (power-sag)"],
            "the supply itself from its cabling",
        ),
        Hot { .. } => entry(
            "the GPU overheated",
            &["a fan that has stopped (fan-failure)", "a blocked or hot enclosure (thermal-trip)"],
            "a dead fan from poor airflow, unless the fan's speed was recorded",
        ),
        Suspend => entry(
            "the GPU was lost while the system slept",
            &[
                "the enclosure powering down during sleep (sleep)",
                "the cable pulled meanwhile (link-drop)",
            ],
            "what happened while the machine was asleep",
        ),
    }
}
