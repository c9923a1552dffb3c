"""cocotbext-pcie's rate of 128-byte DMA writes, from an endpoint through a switch to host memory.

Run as a script, it prints TLPs a CPU second as its last line.
"""

import logging
import os
import sys
import time
from pathlib import Path

import cocotb
from cocotb_tools.runner import get_runner
from cocotbext.pcie.core import Device, MemoryEndpoint, RootComplex, Switch

TLPS = 2048
PAYLOAD = 128


@cocotb.test()
async def dma_writes(_top: object) -> None:
    """Times the writes, and checks that they arrived."""
    logging.disable(logging.INFO)
    host, switch, endpoint = RootComplex(), Switch(), MemoryEndpoint()
    host.make_port().connect(switch)
    switch.make_port().connect(Device(endpoint))
    await host.enumerate()
    function = host.find_device(endpoint.pcie_id)
    await function.enable_device()
    await function.set_master()
    data = bytes(range(PAYLOAD)) * TLPS
    address, memory = host.alloc_region(len(data))

    start = time.process_time()
    await endpoint.mem_write(address, data)
    # A read cannot pass the writes, so its answer shows that they have landed.
    await endpoint.mem_read(address, 4)
    seconds = time.process_time() - start

    assert bytes(memory[: len(data)]) == data
    Path(os.environ["RATE_FILE"]).write_text(f"{TLPS / seconds}")


def main(work: Path) -> None:
    """Runs the test under Icarus Verilog, on a design with nothing in it."""
    work.mkdir(parents=True, exist_ok=True)
    design, rate = work / "top.v", work / "rate"
    design.write_text("module top; wire unused = 0; endmodule\n")
    rate.unlink(missing_ok=True)
    runner = get_runner("icarus")
    runner.build(
        sources=[design], hdl_toplevel="top", build_dir=work, timescale=("1ns", "1ps")
    )
    runner.test(
        test_module="dma_writes", hdl_toplevel="top", extra_env={"RATE_FILE": str(rate)}
    )
    print(rate.read_text())


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
