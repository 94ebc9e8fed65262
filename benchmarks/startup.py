"""How long the command line takes before it does anything: help, and whole commands against an idle service."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Table, best_seconds
from smoothcert import demo
from tests.support.service import running_service

SMOOTHCERT = Path(sys.executable).with_name("smoothcert")
TARGET_SECONDS = 0.3
# An installed package has its bytecode.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def seconds(*command):
    return best_seconds(lambda: subprocess.run(command, check=True, capture_output=True, env=ENVIRONMENT), repeats=5)


def main():
    table = Table("Command-line start, the best of five")
    baseline = seconds(sys.executable, "-c", "import click, httpx2; from pydantic import BaseModel, Field")
    table.add("Python, importing only click, httpx2 and Pydantic", baseline, "s")
    with running_service(workers=0) as service:
        url = f"--url={service.url}"
        commands = {
            "smoothcert --help": ["--help"],
            "smoothcert certify --help": ["certify", "--help"],
            "smoothcert jobs list": ["jobs", "list", url],
            "smoothcert certify --detach: hash, look up, post": (
                ["certify", demo.CLASSIFIER, demo.IMAGES, "--sigma=0.5", "--detach", url]
            ),
        }
        for name, words in commands.items():
            taken = seconds(SMOOTHCERT, *words)
            table.add(name, taken, "s", at_most=TARGET_SECONDS)
            table.add("  against those imports", taken / baseline, "x")
    table.finish()


if __name__ == "__main__":
    main()
