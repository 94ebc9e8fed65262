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
        Net(lambda logits, _: (logits.softmax(1).amax(1), logits)),
        Net(lambda logits, _: (logits.topk(2).values, logits)),
        Net(lambda logits, _: (-logits.log_softmax(1), logits)),
    ],
    ids=["features_first", "narrow_features_first", "two_heads", "made_from_the_logits", "confidence", "top", "losses"],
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


def test_features_beside_class_numbers_are_not_taken_for_scores():
    module = Net(lambda logits, features: (logits.argmax(1), torch.cat([features, features[:, :1] + 9], 1)))
    with pytest.raises(InputError, match="Say which one is meant"):
        from_module(module).function((4,))


@pytest.mark.parametrize("head", [nn.Linear(4, 1), nn.Sequential(nn.Unflatten(1, (4, 1)), nn.Conv1d(4, 3, 1))])
def test_a_frozen_head_of_any_kind_gives_the_scores(head):
    class Headed(nn.Sequential):
        def forward(self, x):
            return super().forward(x).flatten(1) / 2, x

    module = Headed(head).requires_grad_(False)
    found = from_module(module, LoadOptions(threshold=0 if isinstance(head, nn.Linear) else None)).function((4,))(X)
    torch.testing.assert_close(found[:, -1], module(X)[0][:, -1])


def test_a_generator_may_give_its_style_beside_its_image():
    module = Net(lambda image, style: (image, style))
    network = from_module(module, LoadOptions(role="generator", normalize="none"))
    torch.testing.assert_close(network.function((4,))(X), module(X)[0])


def test_the_advised_function_works():
    module = Net(lambda logits, features: (features, logits))
    done = smoothcert.certify(lambda x: module(x)[1], 9 * X, sigma=0.01, n=50, seed=0)
    assert [row.prediction for row in done.rows] == module(9 * X)[1].argmax(1).tolist()
