"""Coverage-guided fuzzing of the parsers that read users' files, with Atheris.

    python -m benchmarks.fuzz table mat --seconds 600

With no names, every target runs in turn. A parser may read a file or raise InputError. Any other exception, a
warning, a hang or a crash is a fault: the input is kept in the folder --keep, and the exit status is 1.
"""

import argparse
import importlib
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from benchmarks.fuzz_targets import TARGETS

SECONDS_FOR_AN_INPUT = 30


def fuzz(name, seconds, keep, work):
    """Never returns: libFuzzer ends the process."""
    import atheris

    target = TARGETS[name]
    corpus, scratch = work / "corpus", work / "scratch"
    corpus.mkdir()
    with atheris.instrument_imports(include=["smoothcert"]):
        importlib.import_module(target.module)
    from smoothcert.errors import InputError

    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed{number}").write_bytes(seed)

    def attempt(data):
        scratch.mkdir()
        try:
            with warnings.catch_warnings(action="error"):
                target.parse(data, scratch)
        except InputError:
            pass
        finally:
            shutil.rmtree(scratch)

    flags = [f"-max_total_time={seconds}", f"-timeout={SECONDS_FOR_AN_INPUT}", f"-artifact_prefix={keep}/{name}-"]
    atheris.Setup(
        [sys.argv[0], str(corpus), *flags, "-rss_limit_mb=4096", "-verbosity=0", "-print_final_stats=1"], attempt
    )
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--keep", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    arguments.keep.mkdir(parents=True, exist_ok=True)
    if arguments.work:
        fuzz(arguments.targets[0], arguments.seconds, arguments.keep, arguments.work)

    faults = 0
    for name in arguments.targets or TARGETS:
        with tempfile.TemporaryDirectory() as work:
            command = [sys.executable, "-m", "benchmarks.fuzz", name, f"--seconds={arguments.seconds}"]
            run = subprocess.run(
                [*command, f"--keep={arguments.keep}", f"--work={work}"],
                capture_output=True,
                text=True,
                errors="replace",
            )
        tried = run.stderr.partition("number_of_executed_units:")[2].split()[:1] or ["0"]
        print(f"{name:<18} {int(tried[0]):>10,} inputs  {'FAULT' if run.returncode else 'no fault'}", flush=True)
        if run.returncode:
            faults += 1
            print(run.stdout[-3000:], run.stderr[-1000:], flush=True)
    raise SystemExit(1 if faults else 0)


if __name__ == "__main__":
    main()
