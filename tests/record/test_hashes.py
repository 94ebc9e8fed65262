"""Two modules that compute different functions never share a hash, and one module keeps its hash."""

import functools
import hashlib
import itertools
import os
import subprocess
import sys
import threading
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from smoothcert.models.identity import function_hash, module_hash
from smoothcert.models.load import LoadOptions, from_module
from smoothcert.results.hashes import path_hash

SOURCE = """
import functools, types, numpy as np, torch
from torch import nn
from torch.nn import functional as F
from dataclasses import dataclass

@dataclass
class Config:
    gain: float

SCALE = {scale}
helpers = types.ModuleType("helpers")
helpers.shift = {shift}
looked_up = types.ModuleType("looked_up")
looked_up.by_name = {by_name}

def squash(x, power={default}):
    return x * x.abs() ** power

def scaled_by(factor):
    return lambda x: x * factor

class Base(nn.Module):
    offset = {class_attribute}

    @property
    def bias(self):
        return {in_property} + getattr(looked_up, "by_name")

class Net(Base):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.other = nn.Linear(3, 3), nn.Linear(3, 3)
        self.layer.weight.data[0, 0] += {weight}
        self.leaky = nn.LeakyReLU({slope})
        self.temperature, self.config = {temperature}, Config({config})
        self.table, self.plain = np.full(3, {array}, "f4"), torch.full((3,), {tensor})
        self.closed, self.built_in = scaled_by({closure}), {built_in}
        self.partial = functools.partial(torch.add, other={partial})
        self.kinds = {{"a", "b", "c", {member}}}
        self.layer.register_forward_hook(lambda layer, inputs, output: output + {hook})

    @torch.no_grad()
    def forward(self, x):
        x = F.{activation}(self.leaky(self.layer(x)) + 0.5) / self.temperature * self.config.gain
        x = self.partial(self.built_in(self.closed(x))) + torch.from_numpy(self.table) + self.plain
        x = squash(x) * SCALE + helpers.shift + self.offset + self.bias + ("z" in self.kinds)
        return self.other(x) if x.abs().max() < 1e6 else x * {rare_branch}
"""
NUMBERS = "scale shift default class_attribute in_property weight slope temperature config array tensor closure"
FIRST = dict.fromkeys([*NUMBERS.split(), "partial", "by_name", "hook", "rare_branch"], "1.0")
FIRST |= {"activation": "relu", "built_in": "torch.abs", "member": "'d'"}
OTHER = dict.fromkeys(FIRST, "2.0") | {"activation": "tanh", "built_in": "torch.sin", "member": "'z'"}


def built(**changes):
    namespace = {"__name__": __name__}
    exec(SOURCE.format(**FIRST | changes), namespace)
    return namespace["Net"]()


def hash_of(module):
    return module_hash(from_module(module).module)


@pytest.mark.parametrize("change", OTHER)
def test_a_change_to_the_function_changes_the_hash(change):
    first, other = built(), built(**{change: OTHER[change]})
    x = torch.randn(64, 3, generator=torch.Generator().manual_seed(0))
    assert any(not torch.equal(first(each), other(each)) for each in (x, 1e7 * x))
    assert hash_of(first) == hash_of(built()) != hash_of(other)


def test_an_attribute_of_a_tensor_counts():
    def scaled(gain):
        module = torch.nn.PReLU()
        module.weight.gain = gain
        module.register_forward_hook(lambda module, _, y: y * module.weight.gain)
        return module_hash(module)

    assert scaled(1) == scaled(1) != scaled(-1)


def test_a_hash_is_the_same_in_another_process_and_after_a_run(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import torch\ntorch.nn.ReLU().register_forward_hook(print)\n"
        + SOURCE.format(**FIRST)
        + "from smoothcert.models.identity import module_hash\nfrom smoothcert.models.load import from_module\n"
        + "print(module_hash(from_module(Net()).module))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    elsewhere = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, check=True)
    module = built()
    module(torch.ones(2, 3))
    assert elsewhere.stdout.strip() == hash_of(module)


def test_graphs_are_told_apart_by_their_operators_and_constants():
    def traced(activation, gain):
        return torch.fx.symbolic_trace(lambda x: activation(x) * gain)

    hashes = [hash_of(traced(*each)) for each in itertools.product((torch.relu, torch.tanh), (1.0, 2.0))]
    assert len(set(hashes)) == 4
    assert hashes[0] == hash_of(traced(torch.relu, 1.0))


class Importing(nn.Module):
    def forward(self, x):
        from record_test_helper import act

        return act(x)


def test_code_that_is_imported_inside_forward_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    hashes = set()
    for name in ("relu", "tanh"):
        (tmp_path / "record_test_helper.py").write_text(f"from torch import {name} as act")
        monkeypatch.syspath_prepend(tmp_path)
        hashes.add(module_hash(Importing()))
    assert len(hashes) == 2


def test_a_patch_to_a_layer_of_torch_counts(monkeypatch):
    before = hash_of(nn.ReLU())
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, x: functional.silu(x))
    assert hash_of(nn.ReLU()) != before


def test_what_cannot_be_looked_into_is_like_nothing_else():
    def hiding(gain):
        local = threading.local()
        local.gain = gain
        module = nn.Identity()
        module.forward = types.MethodType(lambda self, x: x * local.gain, module)
        return module

    assert module_hash(hiding(1)) != module_hash(hiding(2))


def test_a_cached_helper_counts_by_its_code():
    def holding(gain):
        module = nn.Identity()
        module.gain = functools.cache(lambda: gain)
        return module

    assert module_hash(holding(1)) == module_hash(holding(1)) != module_hash(holding(2))


def test_each_option_that_changes_the_function_changes_its_hash():
    options = [{}, {"mean": [0.137]}, {"mean": [-1.713]}, {"std": [2]}, {"precision": "bfloat16"}, {"threshold": 0.3}]
    networks = [from_module(nn.Linear(2, 1), LoadOptions(**each)) for each in options]
    assert len({function_hash("file", network) for network in networks}) == len(options)
    assert function_hash("file", networks[0]) != function_hash("another", networks[0])
    spelled_out = from_module(nn.Linear(2, 1), LoadOptions(normalize="none"))
    assert function_hash("file", spelled_out) == function_hash("file", networks[0])


def test_a_folder_is_hashed_by_its_files(tmp_path):
    def folder(name, files):
        for file, text in files.items():
            (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / file).write_text(text)
        return path_hash(tmp_path / name)

    files = {"config.json": "relu", "model.safetensors": "weights"}
    assert folder("a", files) == folder("b", files | {".cache/lock": "1"})
    changed = [files | {"config.json": "gelu"}, files | {"preprocessor_config.json": ""}, files | {"inner/x": ""}]
    assert len({folder(f"c{at}", each) for at, each in enumerate([files, *changed])}) == 4
    assert path_hash(tmp_path / "a" / "config.json") == hashlib.sha256(b"relu").hexdigest()


def test_arrays_are_told_apart_by_shape_and_type():
    def holding(array):
        module = nn.Identity()
        module.array = array
        return module_hash(module)

    zeros = [np.zeros(4, "f4"), np.zeros((2, 2), "f4"), np.zeros(4, "i4"), torch.zeros(4), torch.zeros(2, 2)]
    assert len(set(map(holding, zeros))) == len(zeros)
