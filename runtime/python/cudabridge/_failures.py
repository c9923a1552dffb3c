"""Turns a failed C call into the exception that names its cause."""

from . import errors
from ._native import CallError

OUT_OF_MEMORY = 2
NO_DEVICE = 100

# The errors by which a kernel ends its own context.
_MISTAKES = {
    700: "illegal-address",
    702: "kernel-timeout",
    710: "assertion",
    715: "illegal-instruction",
    716: "misaligned-address",
    719: "trap",
}

# What the driver's root causes mean. It sees symptoms, so it cannot name an injected fault.
_MEANINGS = {
    "device-not-found": "no GPU is connected",
    "incompatible-device": "the device is not one that the driver can use",
    "auth-failed": "the enclosure is not authorised",
    "tunnel-failed": "the PCIe tunnel could not be set up",
    "bandwidth-low": "the link is too slow",
    "power-insufficient": "the power supply cannot keep up",
    "link-unstable": "the link has too many errors",
    "timeout": "the GPU hangs, or has stopped answering",
    "gpu-init-failed": "the GPU did not start",
    "data-corruption": "an uncorrectable error, as of ECC, the MMU or a transfer's checksum",
    "unexpected-disconnect": "the link dropped, as when the cable is pulled or the GPU falls off the bus",
    "thermal-shutdown": "the GPU reached its temperature limit",
    "driver-mismatch": "the driver does not know this GPU",
    "recovery-failed": "every attempt to recover has failed",
}


def explain(failure: CallError) -> errors.Error:
    code, cause, message = failure.args
    if cause:
        meaning = _MEANINGS.get(cause, message)
        text = f"the GPU is lost: {cause}: {meaning} (CUDA error {code})"
        return errors.DeviceLostError(text, code, cause)
    if code in _MISTAKES:
        return errors.KernelError(f"a kernel failed: {message}", code, _MISTAKES[code])
    if code == OUT_OF_MEMORY:
        return errors.OutOfMemoryError(message, code)
    return errors.Error(message, code)
