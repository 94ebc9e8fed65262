"""Copies of a module that share no state with it."""

import copy
import gc
import inspect
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.parameter import is_lazy

from smoothcert.errors import InputError
from smoothcert.models.refusals import first_line

Memo = dict[int, Any]
"""As for `copy.deepcopy`: by an object's id, what stands for it in the copy."""

_given: weakref.WeakKeyDictionary[nn.Module, weakref.ref[nn.Module]] = weakref.WeakKeyDictionary()
"""By each copy that `movable_copy` made, the module that it is a copy of."""


def deep_copy(module: nn.Module, memo: Memo | None = None) -> nn.Module:
    """`copy.deepcopy`, except that hooks and lambdas which refer to the module's parts refer to the copy's.

    deepcopy leaves functions as they are, so the copy's hook would write to the original, and the copy would go on
    with a stale value. For the same reason, an object that the module's class names directly is not copied.
    """
    memo = _named_by_classes(module) | (memo or {})
    owned = {id(thing): thing for thing in _contents(module, memo)}
    for thing in owned.values():
        if isinstance(thing, Tensor) and not thing.is_leaf:  # As weight norm leaves, and deepcopy would refuse.
            memo[id(thing)] = thing.detach().clone()
    functions = [thing for thing in owned.values() if isinstance(thing, FunctionType)]
    outside = (value for each in functions for value in _named(each) if id(value) not in owned)
    holders = {id(value): value for value in outside if id(value) not in memo and _holds_a_part(value, owned)}
    owned |= holders
    bound = [function for function in functions if _refers_to(function, owned)]
    for function in bound:
        memo[id(function)] = _unbound(function, owned)
    with torch.no_grad():  # Else the weights of a TorchScript copy would be results of the original's.
        made = copy.deepcopy(module, memo)
        for graph in (part for part in module.modules() if isinstance(part, fx.GraphModule) and id(part) in memo):
            _attach_again(graph, memo)
    for holder in holders.values():
        memo[id(holder)] = _holding_copies(holder, memo)
    for function in bound:
        _bind(memo[id(function)], function, memo)
    return made


def _attach_again(graph: fx.GraphModule, memo: Memo) -> None:
    """A graph's own deepcopy drops its forward hooks, and a `forward` that was set on it.

    The hooks that `torch.export` adds stay dropped: they only check the inputs' shapes.
    """
    made = memo[id(graph)]
    for name in ("_forward_pre_hooks", "_forward_hooks"):
        for key, hook in getattr(graph, name).items():
            if not (isinstance(hook, FunctionType) and _is_library_code(hook)):
                getattr(made, name)[key] = copy.deepcopy(hook, memo)
        getattr(made, f"{name}_with_kwargs").update(getattr(graph, f"{name}_with_kwargs"))
    if "forward" in vars(graph):
        made.forward = copy.deepcopy(graph.forward, memo)


def _named_by_classes(module: nn.Module) -> Memo:
    """The objects that the parts' methods find in global or enclosed variables, such as a hook that keeps an output."""
    classes = {kind for part in module.modules() for kind in type(part).__mro__}
    waiting = [value for kind in classes for name, value in vars(kind).items() if name != "__init__"]
    found: Memo = {}
    while waiting:
        if isinstance(function := waiting.pop(), FunctionType | staticmethod | classmethod):
            function = inspect.unwrap(function)  # type: ignore[arg-type]
        if isinstance(function, FunctionType) and not _is_library_code(function):
            new = {id(value): value for value in _named(function) if id(value) not in found}
            found |= new
            waiting += new.values()
    return {key: value for key, value in found.items() if _is_plain_object(value)}


def modules_reached(function: Any) -> list[nn.Module]:
    """The modules that a callable holds or names, itself or through the other functions and objects that it does."""
    found, seen, waiting = [], {}, [function]
    while waiting:
        if id(thing := waiting.pop()) in seen or not gc.is_tracked(thing):
            continue
        seen[id(thing)] = thing
        if isinstance(thing, nn.Module):
            found.append(thing)
        elif isinstance(thing, FunctionType):
            installed = "site-packages" in thing.__code__.co_filename or _is_library_code(thing)
            waiting += _enclosed(thing) if installed else _named(thing)
        elif isinstance(thing, MethodType):
            waiting += [thing.__self__, thing.__func__]
        elif isinstance(thing, partial):
            waiting += [thing.func, thing.args, thing.keywords]
        elif isinstance(thing, list | tuple | dict):
            waiting += thing.values() if isinstance(thing, dict) else thing
        elif _is_plain_object(thing):
            waiting += [*getattr(thing, "__dict__", {}).values(), inspect.getattr_static(thing, "__call__", None)]
    return found


def _is_library_code(function: FunctionType) -> bool:
    return str(function.__globals__.get("__name__")).startswith(("torch.", "smoothcert."))


def _is_plain_object(value: Any) -> bool:
    return not isinstance(value, nn.Module | Tensor | FunctionType | ModuleType | type)


def _entries(holder: Any) -> Any:
    """The list or dict in which an object keeps its values."""
    return holder if isinstance(holder, list | dict) else getattr(holder, "__dict__", {})


def _places(entries: Any) -> list[Any]:
    return list(range(len(entries)) if isinstance(entries, list) else entries)


def _holds_a_part(value: Any, owned: Memo) -> bool:
    """Whether this is a way to the module from outside it, such as a dict of models or a trainer."""
    entries = _entries(value) if _is_plain_object(value) else {}
    return any(isinstance(entries[place], nn.Module) and id(entries[place]) in owned for place in _places(entries))


def _holding_copies(holder: Any, memo: Memo) -> Any:
    made = copy.copy(holder)
    if (entries := _entries(made)) is _entries(holder):  # It shares its values with its copies: leave them alone.
        return holder
    for place in _places(entries):
        entries[place] = memo.get(id(entries[place]), entries[place])
    return made


def _contents(module: nn.Module, given: Memo) -> Iterator[Any]:
    """What a deep copy of the module would reach, less what is `given`, with the functions that those enclose."""
    seen = set(given)
    waiting: list[Any] = [module]
    while waiting:
        thing = waiting.pop()
        if id(thing) in seen or not gc.is_tracked(thing) or isinstance(thing, type | ModuleType | fx.Graph):
            if type(thing) is dict and id(thing) not in seen:  # The collector does not track an empty dict.
                yield thing
            continue
        seen.add(id(thing))
        yield thing
        if isinstance(thing, FunctionType):
            waiting += [value for value in _enclosed(thing) if isinstance(value, FunctionType)]
        elif isinstance(thing, nn.Module):
            waiting += vars(thing).values()
        elif not isinstance(thing, Tensor):
            waiting += gc.get_referents(thing)


def _held(cell: CellType) -> Any:
    with suppress(ValueError):  # A variable that has no value yet.
        return cell.cell_contents
    return None


def _enclosed(function: FunctionType) -> list[Any]:
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return [*map(_held, function.__closure__ or ()), *defaults]


def _named(function: FunctionType) -> list[Any]:
    return [*_enclosed(function), *map(function.__globals__.get, function.__code__.co_names)]


def _owned_globals(function: FunctionType, owned: Memo) -> list[str]:
    known = function.__globals__  # The code's names are also those of attributes and built-ins.
    values = ((name, known[name]) for name in function.__code__.co_names if name in known)
    return [name for name, value in values if id(value) in owned and not isinstance(value, FunctionType)]


def _refers_to(function: FunctionType, owned: Memo) -> bool:
    return any(id(value) in owned for value in _enclosed(function)) or bool(_owned_globals(function, owned))


def _unbound(function: FunctionType, owned: Memo) -> FunctionType:
    """The same code, with variables of its own wherever the function's refer to the module."""
    cells = tuple(CellType(_held(cell)) if id(_held(cell)) in owned else cell for cell in function.__closure__ or ())
    names = dict(function.__globals__) if _owned_globals(function, owned) else function.__globals__
    made = FunctionType(function.__code__, names, function.__name__, None, cells)
    vars(made).update(vars(function))
    return made


def _bind(made: FunctionType, function: FunctionType, memo: Memo) -> None:
    def copied(value: Any) -> Any:
        return memo.get(id(value), value)

    for cell, original in zip(made.__closure__ or (), function.__closure__ or (), strict=True):
        if cell is not original:
            cell.cell_contents = copied(_held(original))
    made.__defaults__ = tuple(map(copied, function.__defaults__ or ())) or None
    made.__kwdefaults__ = {name: copied(value) for name, value in (function.__kwdefaults__ or {}).items()} or None
    if made.__globals__ is not function.__globals__:
        made.__globals__.update({name: copied(function.__globals__[name]) for name in _owned_globals(function, memo)})


def movable_copy(module: nn.Module) -> nn.Module:
    """Tensors that are plain attributes, as a normaliser's often are, become buffers, and so follow the device."""
    if any(map(is_lazy, chain(module.parameters(), module.buffers()))):
        raise InputError(
            f"{type(module).__name__} has lazy layers, which have no weights yet. Run it once on a batch, and pass "
            "that module.",
            field="model",
        )
    given = weakref.ref(module)
    try:
        module = deep_copy(module)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"The module cannot be copied: {first_line(error)}. Take out what is not the model."
        ) from error
    for part in module.modules():
        for name in [name for name, value in vars(part).items() if isinstance(value, Tensor)]:
            part.register_buffer(name, vars(part).pop(name).detach(), persistent=False)
    if module is not given():  # A module that is never copied has no source apart from itself.
        _given[module] = given
    return module


@contextmanager
def apart_from_its_source(module: nn.Module) -> Iterator[None]:
    """Around a trial run of what `movable_copy` made. Raises InputError if the run changed the caller's own module.

    A hook then reaches that module by a way that `deep_copy` does not follow, and the copy is left with stale values.
    """
    source = _given[module]() if module in _given else None
    before = [] if source is None else list(_state(source))
    yield
    after = [] if source is None else list(_state(source))
    if [(id(value), mark) for value, mark in before] != [(id(value), mark) for value, mark in after]:
        raise InputError(
            "A copy of the module changes the module itself when it runs, so the copy would compute something else. "
            "A hook or a function in it reaches the module through a global variable: keep that value on self.",
            field="model",
        )


def _state(module: nn.Module) -> Iterator[tuple[Any, int]]:
    """All that a copy has its own of, with each tensor's count of writes and each container's length."""
    for thing in _contents(module, _named_by_classes(module)):
        if isinstance(thing, Tensor):
            yield thing, 0 if thing.is_inference() else thing._version
        elif isinstance(thing, list | dict):
            yield thing, len(thing)
