"""Choose, by timing each shape of convolution, which of a model's run by Winograd's algorithm, and in which tiles."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import nn

from smoothcert.engine.rewrites.graphs import light_copy
from smoothcert.engine.rewrites.kernels import FusedConv
from smoothcert.engine.rewrites.winograd import ConvShape
from smoothcert.engine.threads import run_on_threads
from smoothcert.engine.tuning import MOST_INPUT_BYTES

Tiles = Mapping[str, int]
"""By the name of a `ConvShape`: the outputs along one side of its tiles. Other shapes run as plain convolutions."""

Timings = dict[int, float]
"""Seconds for one image, by tile. The plain convolution is under 0."""

SMALL_TILE, LARGEST_TILE = 4, 8
"""Up to the first, tiles round about as finely as the plain sum. At the second, 30 times as coarsely."""
_TRANSFORM_COST = 25
"""Of one channel of one of a tile's products, on either side of them, in multiplications that take as long."""
_MUST_GAIN = 1.07
"""Over a plainer way. It keeps noise in the timing from deciding, so that most runs choose alike."""
_FEWEST_PAIRS = 2**12
"""Of channels. In a narrower layer the transforms cost what the products save."""
_LEAST_SHARE, _LEAST_SHARE_FOR_A_BATCH, _LEAST_SHARE_IN_ALL = 0.004, 0.05, 0.35
"""Of a model's products: in one shape, in the shapes that need a batch of some size, and in all that could be tiled.
In the large batches that tiles need, the other layers no longer fit the cache."""
_MOST_SECONDS = 5.0
"""Of all cores together."""
_CPU = torch.device("cpu")
_MOST_WEIGHT_BYTES = 3 * 2**28
"""Transformed weights are 4 to 11 times as large as the plain ones."""
_BATCH_PRODUCTS, _BATCH_VALUES = 1e11, 2**22


def convolutions_of(module: nn.Module) -> Counter[ConvShape]:
    """Those that a fused module has run so far, with how many layers have each shape."""
    return Counter(shape for part in module.modules() if isinstance(part, FusedConv) for shape in part.shapes())


def with_tiles(module: nn.Module, tiles: Tiles, input_values: int) -> nn.Module:
    """A copy of a fused module that has run, in which these shapes go by Winograd's algorithm."""
    module, batch = light_copy(module), _largest_batch(convolutions_of(module), input_values)
    places = [(parent, *child) for parent in module.modules() for child in parent.named_children()]

    def swap(place: tuple[nn.Module, str, nn.Module]) -> None:
        parent, name, part = place
        if isinstance(part, FusedConv):
            setattr(parent, name, part.tiled(tiles, batch))

    run_on_threads(swap, places, _CPU)
    return module


def plain_products(shape: ConvShape) -> int:
    along = (axis.outputs * axis.taps for axis in (shape.rows, shape.columns))
    return shape.inputs * shape.outputs * math.prod(along)


def _tiled_cost(shape: ConvShape, tile: int) -> int:
    """As forecast, in multiplications."""
    for_a_product = shape.inputs * shape.outputs + _TRANSFORM_COST * (shape.inputs + shape.outputs)
    return shape.tiles(tile) * shape.products(tile) * for_a_product


def candidates(shape: ConvShape) -> list[int]:
    """The small tile and the large one that promise most, as far as they promise a gain."""
    found, to_beat = [], float(plain_products(shape) if shape.inputs * shape.outputs >= _FEWEST_PAIRS else 0)
    for tiles in (range(2, SMALL_TILE + 1), range(SMALL_TILE + 1, LARGEST_TILE + 1)):
        allowed = [tile for tile in tiles if shape.rows.allows(tile) and shape.columns.allows(tile)]
        best = min(allowed, key=partial(_tiled_cost, shape), default=None)
        if best and _MUST_GAIN * _tiled_cost(shape, best) < to_beat:
            found.append(best)
            to_beat = _tiled_cost(shape, best)
    return found


def _largest_batch(layers: Counter[ConvShape], input_values: int) -> int:
    """As many inputs as take about a second, while no feature map of theirs is too large for the last cache.

    The last layers have few tiles in an image, and need many images to make use of their weights.
    """
    products = sum(count * plain_products(shape) for shape, count in layers.items())
    values = max(shape.outputs * shape.rows.outputs * shape.columns.outputs for shape in layers)
    given = MOST_INPUT_BYTES["cpu"] / (4 * input_values)  # Tiles made for more would mostly multiply padding.
    most = min(_BATCH_PRODUCTS / products, _BATCH_VALUES / values, given, 256)
    return 1 << max(int(math.log2(most)), 0)


def batch_for_tiles(layers: Counter[ConvShape], tiles: Tiles, input_values: int) -> int:
    """The smallest that fills each call of the products."""
    batch = _largest_batch(layers, input_values)
    return max(shape.images_at_once(tiles[str(shape)], batch) for shape in layers if str(shape) in tiles)


def time_tiles(layers: Counter[ConvShape], input_values: int) -> dict[ConvShape, Timings]:
    """One to a core, the costliest shapes first, for a few seconds at most."""
    work = {shape: count * plain_products(shape) for shape, count in layers.items()}
    total, promising = sum(work.values()), {shape: tiles for shape in work if (tiles := candidates(shape))}
    if sum(map(work.__getitem__, promising)) <= _LEAST_SHARE_IN_ALL * total:
        return {}
    batch = _largest_batch(layers, input_values)
    needs = {shape: shape.images_at_once(tiles[-1], batch) for shape, tiles in promising.items()}
    began, seconds = time.process_time(), {}

    def earns_its_batch(shape: ConvShape) -> bool:
        as_needy = sum(work[other] for other in needs if needs[other] >= needs[shape])
        return work[shape] >= _LEAST_SHARE * total and as_needy >= _LEAST_SHARE_FOR_A_BATCH * total

    def measure(shape: ConvShape) -> None:
        tiles = [tile for tile in promising[shape] if layers[shape] * shape.weight_bytes(tile) <= _MOST_WEIGHT_BYTES]
        if tiles and time.process_time() - began <= _MOST_SECONDS:
            seconds[shape] = _timed(shape, tiles, batch)

    run_on_threads(measure, sorted(filter(earns_its_batch, promising), key=work.__getitem__, reverse=True), _CPU)
    return seconds


def _timed(shape: ConvShape, tiles: list[int], batch: int) -> Timings:
    axes = shape.rows, shape.columns
    sizes, taps, strides, paddings = (
        (getattr(axes[0], name), getattr(axes[1], name)) for name in ("size", "taps", "stride", "padding")
    )
    conv = nn.Conv2d(shape.inputs, shape.outputs, taps, strides, paddings, bias=False, device="meta")
    conv.weight = nn.Parameter(torch.full(conv.weight.shape, 0.01), requires_grad=False)
    plain = FusedConv(conv, activation="relu", overwrite=False, dtype=torch.float32)

    def trial(tile: int) -> Callable[[], float]:
        layer = plain.tiled({str(shape): tile}, batch, sizes)
        images = shape.images_at_once(tile, batch) if tile else min(math.ceil(3e8 / plain_products(shape)), batch)
        x = torch.ones(images, *sizes, shape.inputs).permute(0, 3, 1, 2)
        layer(x)

        def seconds() -> float:
            start = time.thread_time()
            layer(x)
            return (time.thread_time() - start) / images

        return seconds

    trials = {tile: trial(tile) for tile in (0, *tiles)}
    rounds = [{tile: seconds() for tile, seconds in trials.items()} for _ in range(2)]
    return {tile: min(each[tile] for each in rounds) for tile in trials}


def choose_tiles(seconds: Mapping[ConvShape, Timings], layers: Counter[ConvShape], largest: int) -> Tiles:
    """Take, again and again, the step to a larger tile that saves the most time for its memory."""
    chosen, room = dict.fromkeys(seconds, 0), _MOST_WEIGHT_BYTES

    def more_bytes(shape: ConvShape, tile: int) -> int:
        return shape.weight_bytes(tile) - (chosen[shape] and shape.weight_bytes(chosen[shape]))

    while steps := {
        (shape, tile): (times[chosen[shape]] - taken) / more_bytes(shape, tile)
        for shape, times in seconds.items()
        for tile, taken in times.items()
        if chosen[shape] < tile <= largest
        and _MUST_GAIN * taken < times[chosen[shape]]
        and layers[shape] * more_bytes(shape, tile) <= room
    }:
        shape, tile = max(steps, key=steps.__getitem__)
        room -= layers[shape] * more_bytes(shape, tile)
        chosen[shape] = tile
    return {str(shape): tile for shape, tile in chosen.items() if tile}
