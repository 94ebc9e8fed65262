"""The real worker, with short turns and a compute process that fails when told to.

`python -m tests.support.faulty` is such a worker. A turn of a task first looks in the folder $FAULTS, removes one
file from it, and suffers the fault that the file's name starts with.
"""

import os
import sys
from pathlib import Path


def compute():
    import torch

    from smoothcert.jobs import runner
    from smoothcert.worker import compute
    from tests.support.sleeper import strike

    run_turn = runner.run_turn

    def troubled(*arguments):
        for file in sorted(Path(os.environ["FAULTS"]).iterdir())[:1]:
            file.unlink()
            if file.name.startswith("cuda"):
                raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")
            if file.name.startswith("bug"):
                raise KeyError("oops")
            strike(file.name)
        return run_turn(*arguments)

    runner.run_turn, compute.TURN_SECONDS = troubled, 0.02
    compute.main()


if __name__ == "__main__":
    if sys.argv[1:]:
        compute()
    else:
        from smoothcert.cli.worker import run_worker
        from smoothcert.store.settings import Settings

        run_worker(Settings.load(), "cpu", 1, [sys.executable, "-m", "tests.support.faulty"])
