"""What egpusim costs beside QEMU, over a boot, a copy and a pull.

Run it after `egpusim linux setup`: linux_cost.py EGPUSIM [OPTION OF `egpusim linux`]...
It exits with 1 if egpusim takes a fifth of QEMU's CPU time, or 200 MiB beside the guest's RAM.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# nouveau would spin for a minute after the pull, which would flatter us. So it is unloaded first.
SCENARIO = """
[workload]
kind = "linux"
command = "/egpusim/copy /dev/dri/renderD128 16777216 1 >/dev/null && rmmod nouveau"

[[fault]]
kind = "link-drop"
at = "10 s"
"""
MOST_SHARE, MOST_MIB = 0.2, 200


def cpu_seconds(process: Path) -> float:
    fields = (process / "stat").read_text().rsplit(") ", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def own_mib(process: Path) -> float:
    """Resident memory, but for the guest's, which is shared."""
    lines = (line.split() for line in (process / "status").read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0] in ("RssAnon:", "RssFile:")) / 1024


def main() -> int:
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as scenario:
        scenario.write(SCENARIO)
        scenario.flush()
        command = [sys.argv[1], "linux", "--quiet", "--scenario", scenario.name, *sys.argv[2:]]
        pid = subprocess.Popen(command).pid
        ours, qemu, peak = Path(f"/proc/{pid}"), 0.0, 0.0
        while (ended := os.wait4(pid, os.WNOHANG))[0] == 0:
            try:
                peak = max(peak, own_mib(ours))
                for child in (ours / f"task/{pid}/children").read_text().split():
                    qemu = max(qemu, cpu_seconds(Path("/proc", child)))
            except OSError:
                pass  # It has just ended.
            time.sleep(0.02)
    if os.waitstatus_to_exitcode(ended[1]) != 0:
        return 2
    # Whatever else egpusim runs, such as xz for the modules, counts as its own.
    own = ended[2].ru_utime + ended[2].ru_stime - qemu
    print(f"egpusim {own:.1f} CPU s, QEMU {qemu:.1f}: a share of {own / qemu:.2f}; {peak:.0f} MiB")
    return int(own / qemu >= MOST_SHARE or peak >= MOST_MIB)


if __name__ == "__main__":
    sys.exit(main())
