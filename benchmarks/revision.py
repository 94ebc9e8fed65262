"""This checkout's draws per second over those of another commit: `python -m benchmarks.revision COMMIT [MODEL...]`.

Each side is a process of its own with a warm model, and they take turns at the same job through the library. Both get
one batch size, since two measurements of it can differ by more than two commits do.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.baselines import ALLOCATOR
from benchmarks.harness import Table, real

ROUNDS = 21
# For each model: its file or architecture, the shape of an input, the draws of about a second, and the batch size.
MODELS = {
    "lenet": ("models/mnist_lenet_noise_0.25.pth.tar", "1,28,28", 24_000, 128),
    "cifar_resnet20": ("models/cifar10_resnet20_noise_0.25.pth.tar", "3,32,32", 2400, 32),
    "mlp": ("", "1,28,28", 300_000, 1024),
}
SIDE = """
import sys, time, torch, smoothcert
from smoothcert.models.architectures.catalog import build
from smoothcert.models.load import LoadOptions, from_module, load_network

name, path, shape, n, batch = sys.argv[1:]
certify = smoothcert.certify
for module in [module for module in sys.modules.values() if "best_batch" in vars(module)]:
    module.best_batch = lambda *_: (int(batch), int(n))
torch.manual_seed(0)
x, options = torch.rand(1, *map(int, shape.split(","))), LoadOptions(normalize="none")
model = from_module(load_network(path).module if path else build(name, x.shape[1:], 10), options)

def seconds(n):
    start = time.perf_counter()
    certify(model, x, sigma=0.25, n=n, n0=1, stopping="fixed", device="cpu")
    return time.perf_counter() - start

for _ in sys.stdin:
    call = seconds(10)
    print(call, seconds(int(n)) - call, flush=True)
"""


def start(folder, name):
    path, *settings = MODELS[name]
    command = [sys.executable, "-c", SIDE, name, path and real(path), *map(str, settings)]
    environment = os.environ | ALLOCATOR | {"PYTHONPATH": str(folder)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=folder, env=environment, text=True, bufsize=1, **pipes)


def seconds(side):
    """What a call takes whatever its size, and what its draws take."""
    side.stdin.write("\n")
    return [float(word) for word in side.stdout.readline().split()]


def main():
    commit, *names = sys.argv[1:]
    here, table = Path(__file__).parents[1], Table(f"Speed over that of {commit}: the median of {ROUNDS} turns")
    with tempfile.TemporaryDirectory() as other:
        archive = subprocess.check_output(["git", "archive", commit], cwd=here)
        subprocess.run(["tar", "-x", "-C", other], input=archive, check=True)
        for name in names or MODELS:
            with ExitStack() as stack:
                sides = [stack.enter_context(start(folder, name)) for folder in (other, here)]
                _, *turns = ([seconds(side) for side in sides] for _ in range(ROUNDS + 1))
            low, middle, high = statistics.quantiles(theirs[1] / ours[1] for theirs, ours in turns)
            table.add(f"{name} (quartiles {low:.3f} and {high:.3f})", middle, "×")
            added = statistics.median(ours[0] - theirs[0] for theirs, ours in turns)
            table.add("  time added to each call", 1000 * added, "ms")


if __name__ == "__main__":
    main()
