"""Every timed benchmark in turn, each in a process of its own: `python -m benchmarks [NAME...]`.

Run nothing else meanwhile. The exit status is 1 if a target was missed.
"""

import subprocess
import sys

TIMED = [
    *("stopping", "guided", "gate", "table", "engine", "gpu", "interfaces", "startup", "formats", "data", "ensembles"),
    *("ceilings", "modulus", "attack", "training", "report", "explorer", "workers", "load"),
]


def main():
    names = sys.argv[1:] or TIMED
    missed = [name for name in names if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode]
    print(f"\nA target was missed, or the run failed, in: {', '.join(missed)}" if missed else "\nEvery target was met.")
    raise SystemExit(1 if missed else 0)


if __name__ == "__main__":
    main()
