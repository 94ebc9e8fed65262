import io

import httpx2
import numpy as np
import pytest

import smoothcert
from smoothcert import demo
from tests.support.shared import shared
from tests.support.toys import distances


def test_the_query_over_http(service):
    query = {"class_probabilities": [0.7, 0.2, 0.1], "latent_radius": 0.5, "quantile": 0.5}
    answer = httpx2.post(f"{service.url}/v1/bounds/generator", json=query).json()
    figures = [answer[name] for name in ("fooled_within", "latent_quantile", "latent_mean")]
    assert figures == pytest.approx([0.3629959563599, 0.7276861886692, 0.873753822167])
    refusal = httpx2.post(f"{service.url}/v1/bounds/generator", json={"class_probabilities": [0.7, 0.2]})
    assert refusal.status_code == 422
    assert "sum to 0.9" in refusal.text


@pytest.mark.parametrize("files", ["demo", "mnist"])
def test_measured_distances_lie_under_their_bounds(service, files):
    generator, model = demo.GENERATOR, demo.CLASSIFIER
    named = {"architecture": "lenet", "normalize": "none"} if files == "mnist" else {}
    if files == "mnist":
        generator, model = shared("models/mnist_dcgan.pt2"), shared("models/mnist_lenet_noise_0.25.pth.tar")
    with smoothcert.Client(service.url) as client:
        common = {"generator": generator, "model": model, "seed": 0, "steps": 10, **named}
        bound = client.run("generator_bound", samples=24, class_samples=2000, latent_radii=[0.6, 1.6], **common).result
        attack = client.run("attack", samples=16, **common)
        arrays = np.load(io.BytesIO(attack.files[attack.rows[0].file]))
    assert (distances(attack) <= distances(attack, "in_distribution")).all()
    assert np.linalg.norm(arrays["0_unconstrained"] - arrays["0_input"]) == pytest.approx(distances(attack)[0])
    measured = attack.result.witnesses
    for limit, latent, image in zip(
        bound.quantiles, measured["latent"].quantiles, measured["in_distribution"].quantiles, strict=True
    ):
        assert latent.witness < limit.latent_estimate
        assert image.witness < limit.estimate
