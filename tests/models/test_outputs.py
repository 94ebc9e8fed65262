"""Modules that give more than their answer."""

import pytest
import torch
from torch import nn

import smoothcert
from smoothcert.errors import InputError
from smoothcert.models.load import LoadOptions, from_module
from tests.support.model_zoo import inputs

X = inputs((4,))


class Net(nn.Module):
    def __init__(self, gives, width=8):
        super().__init__()
        self.body, self.head, self.gives = nn.Linear(4, width), nn.Linear(width, 3), gives

    def forward(self, x):
        features = self.body(x).tanh()
        return self.gives(self.head(features), features)


@pytest.mark.parametrize(
    ("gives", "key"),
    [
        (lambda logits, features: (logits, features), 0),
        (lambda logits, features: (logits, [features, features.view(-1, 2, 2, 2)]), 0),
        (lambda logits, features: {"out": logits, "features": features}, "out"),
        (lambda logits, _: (logits, logits.softmax(1)), 0),
        (lambda logits, _: (logits, None, logits.argmax(1), logits.sum()), 0),
        (lambda logits, features: (features.view(-1, 2, 2, 2), logits), 1),
    ],
)
def test_the_logits_are_found_where_nothing_else_could_be_them(gives, key):
    network = from_module(module := Net(gives))
    with torch.inference_mode():
        torch.testing.assert_close(network.function((4,))(X), module(X)[key])


@pytest.mark.parametrize(
    "module",
    [
        Net(lambda logits, features: (features, logits)),
        Net(lambda logits, features: (features, logits), width=2),
        Net(lambda logits, features: (logits, features[:, :3] * 2)),
        Net(lambda logits, _: (logits.repeat(1, 4), logits)),
    ],
    ids=["features_first", "narrow_features_first", "two_heads", "made_from_the_logits"],
)
def test_a_place_alone_is_not_trusted_and_the_advised_subclass_works(module):
    with pytest.raises(InputError, match=r"\[1\] is \(2, 3\).*lambda x: model\(x\)\[0\].*subclass"):
        from_module(module).function((4,))

    class Second(Net):
        def forward(self, x):
            return super().forward(x)[1]

    chosen = Second(module.gives, module.body.out_features)
    chosen.load_state_dict(module.state_dict())
    torch.testing.assert_close(from_module(chosen).function((4,))(X), module(X)[1])


def test_a_generator_may_give_its_style_beside_its_image():
    module = Net(lambda image, style: (image, style))
    network = from_module(module, LoadOptions(role="generator", normalize="none"))
    torch.testing.assert_close(network.function((4,))(X), module(X)[0])


def test_the_advised_function_works():
    module = Net(lambda logits, features: (features, logits))
    done = smoothcert.certify(lambda x: module(x)[1], 9 * X, sigma=0.01, n=50, seed=0)
    assert [row.prediction for row in done.rows] == module(9 * X)[1].argmax(1).tolist()
