"""One recorded run, which every test reads."""

import json
import os
import subprocess

import pytest

DESCRIPTION = '</script><img src=x onerror="document.title=1"> & <b>more</b>'
SCENARIO = f"""
description = '{DESCRIPTION}'

[workload]
kind = "streams"
size = "4 MiB"

[[fault]]
kind = "crc-error"
on = "upload"

[[fault]]
kind = "link-drop"
on = "download"
for = "800 ms"
"""


class Run:
    description = DESCRIPTION

    def __init__(self, folder):
        self.folder = folder
        (folder / "run.toml").write_text(SCENARIO)
        self.egpusim("run", "run.toml", "--trace", "run.trace", "--report", "run.html")

    def egpusim(self, *arguments):
        command = [os.environ["EGPUSIM"], *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True)

    def export(self, name):
        self.egpusim("trace", "export", "run.trace", "--output", name)
        return self.folder / name

    def entries(self, *filters):
        lines = self.egpusim("trace", "show", "run.trace", "--json", *filters).splitlines()
        return [json.loads(line) for line in lines]


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("run"))
