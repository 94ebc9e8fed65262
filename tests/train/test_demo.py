import numpy as np
import torch

import smoothcert
from smoothcert import demo
from smoothcert.models.load import load_network


def test_the_files_are_small_and_came_from_the_train_job():
    assert sum(path.stat().st_size for path in (demo.IMAGES, demo.CLASSIFIER, demo.GENERATOR)) < 3e6
    assert load_network(demo.CLASSIFIER).recipe["sigma"] == demo.SIGMA
    assert load_network(demo.GENERATOR).recipe["method"] == "gan"


def test_the_request_certifies_most_images_and_they_did_not_train_the_model():
    request = demo.certify_request("m", "d") | {"select": {"count": 40}, "n": 2000}
    result = smoothcert.run(request, {"m": demo.CLASSIFIER, "d": demo.IMAGES}).result
    assert {point.radius: point.accuracy for point in result.certified_accuracy}[0.5] > 0.55
    assert not any("trained the model" in note for note in result.notes)


def test_the_generator_covers_every_class_and_has_the_datas_mean_image():
    with torch.no_grad():
        latents = torch.randn(1000, 100, generator=torch.Generator().manual_seed(0))
        images = load_network(demo.GENERATOR).function((100,))(latents)
        classes = load_network(demo.CLASSIFIER).function((1, 28, 28))(images).argmax(1)
    assert classes.bincount(minlength=10).min() >= 30
    with np.load(demo.IMAGES) as real:
        assert np.abs(images.mean((0, 1)).numpy() - real["x"].mean(0) / 255).mean() < 0.04
