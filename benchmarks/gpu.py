"""Fixed n on a GPU, beside the plain loop at its best batch. Needs only torch, NumPy and SciPy.

python -m benchmarks.gpu [--compile] [MODEL...]
"""

import argparse
import copy

import torch

from benchmarks.baselines import best_plain_rate, flops_per_draw, peak_flops
from benchmarks.harness import Table, timed
from benchmarks.zoo import VisionTransformer, calibrated
from smoothcert.engine.engine import VotingEngine
from smoothcert.engine.sampler import Certifying, Tally, sample
from smoothcert.engine.streams import Streams
from smoothcert.theory.noise import make_noise
from smoothcert.theory.stopping import make_rule

MODELS = {
    "cifar_resnet110": ((3, 32, 32), 10, [250, 500, 1000, 2000, 4000]),
    "resnet50": ((3, 224, 224), 1000, [64, 128, 256, 400]),
    "cifar_resnet20": ((3, 32, 32), 10, [500, 1000, 2000, 4000, 8000]),
    "transformer": ((3, 32, 32), 10, [500, 1000, 4000]),
    "lenet": ((1, 28, 28), 10, [1000, 4000, 16000]),
}
TARGETS = {"float32": 2, "float16": 4, "bfloat16": 4}


def our_rate(engine, plan, x, noise, seconds=1.5):
    """Draws per second of whole certifications: selection, noise, forward passes, counts and bounds."""
    n = int(seconds * plan.draws_per_second / 4)
    rule = make_rule(noise, norm="l2", n=n, n0=100, alpha=0.001, stopping="fixed", radii=None, tolerance=None)
    voter = engine.voter(plan, Streams(noise, 1, engine.model.device))

    def certify():
        tallies = [Tally(index, None, [0] * engine.model.classes) for index in range(4)]
        sample(tallies, Certifying(rule), voter, inputs=lambda _: x, round_draws=plan.round_draws, pause=lambda: False)

    certify()
    return 4 * (n + 100) / timed(certify)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--compile", action="store_true", help="try compilation, as a long job does")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        print("Skipped: there is no GPU.")
        return
    device = torch.device("cuda")
    table = Table(f"Fixed n on {torch.cuda.get_device_name()}, torch {torch.__version__}")
    peak = peak_flops("cuda", torch.float16)
    table.add("float16 matrix-product peak", peak / 1e12, "TFLOP/s")
    for name in arguments.models:
        shape, classes, batches = MODELS[name]
        function = (
            VisionTransformer().eval() if name == "transformer" else calibrated(name, shape, classes).function(shape)
        )
        x = torch.rand(shape)
        noise, flops = make_noise("gaussian", sigma=0.25, dimension=x.numel()), flops_per_draw(function, x)
        batch, plain = best_plain_rate(copy.deepcopy(function).to(device), x.to(device), batches, classes=classes)
        table.add(f"{name}: plain loop at its best batch, {batch}", plain, "draws/s")
        for precision, target in TARGETS.items():
            engine = VotingEngine(function, x, noise, device, precision)
            seconds, plan = timed(engine.measure)
            if arguments.compile and engine.model.worth_compiling:
                plan = engine.measure_compiled(plan)
            rate = our_rate(engine, plan, x, noise)
            how = f"batch {plan.batch}, tuned in {seconds:.1f} s, {rate * flops / peak:.0%} of peak"
            print(f"    {how}; {', '.join(engine.form(plan).optimisations)}")
            table.add(f"{name}: smoothcert, {precision}", rate, "draws/s")
            wanted = target if name in ("cifar_resnet110", "resnet50") else None
            table.add(f"{name}: ratio, {precision}", rate / plain, "×", at_least=wanted)
    table.finish()


if __name__ == "__main__":
    main()
