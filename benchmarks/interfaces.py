"""Every job kind through the library, HTTP, the client and the command line, and what each interface adds.

python -m benchmarks.interfaces [kinds|KIND|long|latency]...
"""

import json
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import httpx2
import numpy as np

import smoothcert
from benchmarks.harness import Table, best_seconds, real, stated, timed
from smoothcert import demo
from smoothcert.datasets.arrays import from_arrays
from smoothcert.models.load import LoadOptions, load_network
from tests.support.service import running_service

PROGRAM = str(Path(sys.executable).with_name("smoothcert"))
MODEL, DATA, GENERATOR = {"model": demo.CLASSIFIER}, {"dataset": demo.IMAGES}, {"generator": demo.GENERATOR}

# A kind's files, its fixed fields, and the fields of a small and of a large job.
KINDS = {
    "certify": (MODEL | DATA, {"sigma": 0.5}, {"n": 1000, "count": 1}, {"n": 10_000, "count": 16}),
    "gate": (MODEL | DATA, {"sigma": 0.5, "radius": 0.5}, {"min_accuracy": 0.5}, {"min_accuracy": 0.71}),
    "predict": (MODEL | DATA, {"sigma": 0.5}, {"count": 1}, {"count": 100}),
    "smoothing_bound": (MODEL | DATA, {"sigma": 0.5, "n": 1000}, {"count": 1}, {"count": 16}),
    "sweep": (MODEL | DATA, {"sigmas": [0.25, 0.5], "n": 1000}, {"count": 1}, {"count": 50}),
    "modulus": (GENERATOR, {"latent_radii": [0.5]}, {"samples": 16}, {"samples": 200}),
    "generator_bound": (
        MODEL | GENERATOR,
        {"class_samples": 2000, "latent_radii": [0.5, 1.0, 1.5]},
        {"samples": 40},
        {"samples": 100},
    ),
    "attack": (MODEL | DATA, {}, {"count": 1}, {"count": 300}),
    "train": (DATA, {"architecture": "lenet", "sigma": 0.5}, {"epochs": 1}, {"epochs": 30}),
}


def over_http(http, request):
    wait = {"Prefer": "wait=30"}
    job = http.post("/v1/jobs", json=request, headers=wait).raise_for_status().json()
    while job["status"] in ("queued", "running"):
        job = http.get(f"/v1/jobs/{job['id']}", headers=wait).json()
    if job["status"] != "succeeded":
        raise SystemExit(json.dumps(job["error"]))
    return job


def command_line(kind, files, fields, url):
    named = dict(files)
    words = [PROGRAM, kind.replace("_", "-"), "--url", url, "--json"]
    positional = ["generator"] if "generator" in files else ["model", "dataset"]
    words += [str(named.pop(field)) for field in positional if field in files]
    for name, value in (named | fields).items():
        words += [f"--{name.replace('_', '-')}", ",".join(map(str, value)) if isinstance(value, list) else str(value)]
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)


def kinds(table, client, http, names=KINDS):
    warm = {"model": load_network(demo.CLASSIFIER), "generator": load_network(demo.GENERATOR), **DATA}
    ids = {field: client.upload_model(path).id for field, path in (MODEL | GENERATOR).items()}
    ids["dataset"] = client.upload_dataset(demo.IMAGES).id
    for kind in names:
        files, fixed, *sizes = KINDS[kind]
        for size, varied in zip(("small", "large"), sizes, strict=True):
            flat = fixed | varied | {"seed": 0}
            fields = {name: value for name, value in flat.items() if name != "count"}
            fields |= {"select": {"count": flat["count"]}} if "count" in flat else {}
            local = {"kind": kind, **fields, **{field: field for field in files}}
            remote = {"kind": kind, **fields, **{field: ids[field] for field in files}}
            ways = {
                "library": lambda local=local: smoothcert.run(local, warm),
                "HTTP": lambda remote=remote: over_http(http, remote),
                "client": lambda kind=kind, given=files | fields: client.run(kind, **given),
                "command": lambda given=(kind, files, flat): command_line(*given, client.url),
            }
            seconds = {way: best_seconds(run, 2 if size == "small" else 1) for way, run in ways.items()}
            print(f"  {kind + ', ' + size:<24}", "".join(f"{way:>10} {took:5.2f} s" for way, took in seconds.items()))


def long(table, client, http):
    model, data = real("models/mnist_lenet_noise_0.25.pth.tar"), real("images/mnist_test.npz")
    fields = {"kind": "certify", "sigma": 0.25, "stopping": "fixed", "select": {"count": 3}}
    ids = {"model": client.upload_model(model, **stated(model)).id, "dataset": client.upload_dataset(data).id}
    files = {ids["model"]: load_network(model, LoadOptions(**stated(model))), ids["dataset"]: data}
    ways = (lambda request: smoothcert.run(request, files), lambda request: over_http(http, request))
    for way in ways:
        way(fields | ids | {"n": 100})
    rounds = [[timed(lambda way=way: way(fields | ids))[0] for way in ways] for _ in range(3)]
    library, service = map(min, zip(*rounds, strict=True))
    table.add("300,000 draws of the LeNet in the library", library, "s")
    table.add("the same through HTTP, over the library", service / library, "×", at_most=1.03)


def latency(table, client, http):
    first, *images = from_arrays(np.load(demo.IMAGES)["x"]).take(range(31))[:, None].tolist()
    request = {"kind": "predict", "model": client.upload_model(demo.CLASSIFIER).id, "sigma": 0.5}
    rate = over_http(http, request | {"inputs": first})["result"]["engine"]["draws_per_second"]
    seconds = statistics.median(timed(partial(over_http, http, request | {"inputs": image}))[0] for image in images)
    table.add("a warm predict of one input at n = 1,000", 1000 * seconds, "ms")
    table.add("of which beyond its computation", 1000 * (seconds - 1000 / rate), "ms", at_most=30)


def main():
    parts, table = {part.__name__: part for part in (kinds, long, latency)}, Table("Interfaces, with warm models")
    with (
        running_service() as service,
        smoothcert.Client(service.url) as client,
        httpx2.Client(base_url=service.url, timeout=60) as http,
    ):
        for name in sys.argv[1:] or parts:
            part = partial(kinds, names=[name]) if name in KINDS else parts[name]
            part(table, client, http)
    table.finish()


if __name__ == "__main__":
    main()
