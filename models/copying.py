"""Copies of a module that share no state with it."""

import copy

from torch import Tensor, nn

from smoothcert.errors import InputError
from smoothcert.models.refusals import first_line


def movable_copy(module: nn.Module) -> nn.Module:
    """Tensors that are plain attributes, as a normaliser's often are, become buffers, and so follow the device."""

    def attributes(root: nn.Module) -> list[tuple[nn.Module, str, Tensor]]:
        found = ((part, name, value) for part in root.modules() for name, value in vars(part).items())
        return [entry for entry in found if isinstance(entry[2], Tensor)]

    try:  # Weight norm leaves a tensor with a history on its layer, which deepcopy would refuse.
        module = copy.deepcopy(module, {id(value): value.detach().clone() for _, _, value in attributes(module)})
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"The module cannot be copied: {first_line(error)}. Take out what is not the model."
        ) from error
    for part, name, value in attributes(module):
        del vars(part)[name]
        part.register_buffer(name, value, persistent=False)
    return module
