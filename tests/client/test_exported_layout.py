"""A module that is exported to a service is asked about its layout wherever it would be in this process."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import smoothcert
from tests.support import toys
from tests.support.model_zoo import save_pt2

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 4, 5, 3), "u1")


def flattening():
    weights = np.random.default_rng(1).normal(size=(3, 60))
    return nn.Sequential(nn.Flatten(), toys.linear(weights, -weights.sum(1) / 2))


def test_image_files_need_the_layout_of_a_module_that_takes_both(service, tmp_path):
    for number, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    model, quick = flattening(), {"sigma": 1e-3, "n": 20}
    with smoothcert.Client(service.url) as client:
        with pytest.raises(smoothcert.SmoothcertError, match="input_layout=channels_first"):
            client.predict(model, tmp_path, **quick)
        for layout, x in [("channels_first", PIXELS.transpose(0, 3, 1, 2)), ("channels_last", PIXELS)]:
            rows = client.predict(model, tmp_path, input_layout=layout, **quick).rows
            assert [row.prediction for row in rows] == model(torch.tensor(x) / 255).argmax(1).tolist()


@pytest.mark.parametrize("as_file", [False, True])
def test_a_generator_that_makes_channels_last_is_not_permuted_unasked(service, tmp_path, as_file):
    spread = toys.linear(np.random.default_rng(2).normal(size=(60, 5)))
    generator = nn.Sequential(spread, nn.Sigmoid(), nn.Unflatten(1, (4, 5, 3)))
    model = save_pt2(flattening(), (60,), tmp_path / "m") if as_file else flattening()
    job = {"model": model, "generator": generator, "samples": 40, "steps": 10, "class_samples": 4000}
    with smoothcert.Client(service.url) as client:
        with pytest.raises(smoothcert.SmoothcertError, match="input_layout=channels_first"):
            client.run("generator_bound", **job)
        result = client.run("generator_bound", input_layout="channels_last", **job).result
    classes = flattening()(generator(torch.randn(4000, 5, generator=torch.Generator().manual_seed(0)))).argmax(1)
    assert result.class_probabilities == pytest.approx((classes.bincount() / 4000).tolist(), abs=0.04)


def test_a_generator_that_makes_channels_first_needs_no_statement():
    spread = toys.linear(np.random.default_rng(2).normal(size=(60, 5)))
    generator = toys.as_generator(nn.Sequential(spread, nn.Sigmoid(), nn.Unflatten(1, (3, 4, 5))))
    outcome = toys.run("attack", model=flattening(), generator=generator, samples=2)
    assert len(outcome.rows) == 2
