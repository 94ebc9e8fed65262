"""Each built-in forward pass in words: all that a state dict's keys and shapes cannot show."""

import re

_NORM = "batch norm with epsilon 1e-5"
_RESIDUAL = f"{_NORM}; ReLU after each batch norm, but a block's last comes after the shortcut is added"
_STAGES = "stride 2 in the first 3×3 convolution of each later stage"
_HEAD = "a mean over the image; one linear layer"
_PROJECTED = f"{_RESIDUAL}; {_STAGES}, and in its 1×1 shortcut; {_HEAD}"

_FORWARD = {
    "cifar_resnet": f"a 3×3 convolution at stride 1 with no pooling; three stages of residual blocks; {_PROJECTED}",
    "akamaster_resnet": (
        f"a 3×3 convolution at stride 1 with no pooling; three stages of residual blocks; {_RESIDUAL}; {_STAGES}, "
        f"whose shortcut takes every second pixel and pads the channels with zeros on both sides; {_HEAD}"
    ),
    "kuangliu_resnet": f"a 3×3 convolution at stride 1 with no pooling; four stages of residual blocks; {_PROJECTED}",
    "fawzi_resnet": f"a 5×5 convolution at stride 2 with no pooling; four stages of residual blocks; {_PROJECTED}",
    "resnet": (
        f"a 7×7 convolution at stride 2; 3×3 max pooling at stride 2; four stages of residual blocks; {_PROJECTED}"
    ),
    "wrn": (
        f"a 3×3 convolution; three stages of blocks with {_NORM} and ReLU before each convolution; {_STAGES}; "
        f"1×1 shortcuts that take the activated input; batch norm and ReLU; {_HEAD}"
    ),
    "vgg": (
        f"3×3 convolutions at stride 1 and padding 1, each with {_NORM} and ReLU; 2×2 max pooling after each of "
        f"five stages; {_HEAD}"
    ),
    "fawzi_vgg": (
        f"eleven 3×3 convolutions, each with {_NORM} and ReLU; stride 2 in the third, sixth and ninth; {_HEAD}"
    ),
    "lenet": (
        "two 5×5 convolutions at stride 1 without padding, each followed by ReLU and 2×2 max pooling; a linear "
        "layer; ReLU; a linear layer"
    ),
    "fawzi_lenet": "two 5×5 convolutions with padding 2, each followed by ReLU and 4×4 max pooling; a linear layer",
    "small_cnn": (
        "two 4×4 convolutions at stride 2 and padding 1, each followed by ReLU; a linear layer; ReLU; a linear layer"
    ),
    "mlp": "linear layers on the flattened input, with ReLU between each two",
    "linear": "one linear layer on the flattened input, with nothing before or after it",
    "dcgan": (
        f"a transposed convolution of the latent; then {_NORM}, ReLU and a 4×4 transposed convolution at stride 2 "
        "for each doubling; tanh"
    ),
    "dncnn": (
        "3×3 convolutions at stride 1 and padding 1, with batch norm of epsilon 1e-4 and ReLU between them; their "
        "result is subtracted from the input"
    ),
}


def family_of(name: str) -> str:
    """A built-in architecture's name without its numbers.

    >>> family_of("cifar_resnet110"), family_of("wrn-28-10")
    ('cifar_resnet', 'wrn')
    """
    return re.sub(r"[-0-9]+$", "", name)


def forward_pass(name: str) -> str:
    return _FORWARD[family_of(name)]
