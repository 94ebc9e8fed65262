"""How long the command line takes: for help, until a client command calls its service, and for that command in all."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Table, best_seconds, timed
from smoothcert import demo
from tests.support.service import running_service

SMOOTHCERT = Path(sys.executable).with_name("smoothcert")
TARGET_SECONDS = 0.3
REPEATS = 5
# An installed package has its bytecode.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
CLIENT_COMMANDS = {
    "jobs list": ["jobs", "list"],
    "certify --detach": ["certify", demo.CLASSIFIER, demo.IMAGES, "--sigma=0.5", "--detach"],
}


def seconds(*command):
    return best_seconds(lambda: subprocess.run(command, check=True, capture_output=True, env=ENVIRONMENT), REPEATS)


def seconds_to_first_call(words):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        command = [SMOOTHCERT, *words, f"--url=http://127.0.0.1:{listener.getsockname()[1]}"]

        def start():
            process = subprocess.Popen(command, stderr=subprocess.DEVNULL, env=ENVIRONMENT)
            with listener.accept()[0] as connection:
                connection.recv(1)
            return process

        taken, process = timed(start)
    process.wait()
    return taken


def main():
    table = Table("Command-line start, the best of five")
    baseline = seconds(sys.executable, "-c", "import click, httpx2; from pydantic import BaseModel, Field")
    table.add("Python, importing only click, httpx2 and Pydantic", baseline, "s")
    for words in (["--help"], ["certify", "--help"]):
        table.add(" ".join(words), seconds(SMOOTHCERT, *words), "s", at_most=TARGET_SECONDS)
    with running_service(workers=0) as service:
        for name, words in CLIENT_COMMANDS.items():
            start = min(seconds_to_first_call(words) for _ in range(REPEATS))
            table.add(f"{name}, until its first request", start, "s", at_most=TARGET_SECONDS)
            table.add("  against those imports", start / baseline, "x")
            table.add("  in all, against an idle service", seconds(SMOOTHCERT, *words, f"--url={service.url}"), "s")
    table.finish()


if __name__ == "__main__":
    main()
