import os
import shutil
import subprocess
import sys

import pytest

SCRIPT = """
import sys, torch
from torch import nn
from smoothcert.engine.streams import Phase, Streams
from smoothcert.engine.votes import Span
from smoothcert.theory.noise import make_noise
from smoothcert.engine.engine import EnginePlan, VotingEngine

torch.manual_seed(0)
device, x, noise = torch.device(sys.argv[1]), torch.zeros(16), make_noise("gaussian", sigma=1, dimension=16)
engine = VotingEngine(nn.Sequential(nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 3)).eval(), x, noise, device)
plans = [EnginePlan(64, 1.0, 1, compiled) for compiled in (False, True)]
counts = [engine.voter(plan, Streams(noise, 0, device)).count([Span(x, Phase.SELECT, 0, 0, 1000)]) for plan in plans]
print("compiled" in engine.form(plans[1]).optimisations, abs(counts[0] - counts[1]).max() <= 1, counts[1].min() > 0)
"""


def compile_and_count(device, **environment):
    command = [sys.executable, "-c", SCRIPT, device.type]
    return subprocess.run(command, env=os.environ | environment, check=True, text=True, stdout=subprocess.PIPE).stdout


@pytest.mark.skipif(not shutil.which("g++"), reason="there is no C++ compiler")
def test_a_compiled_model_gives_the_same_votes_and_is_cached_on_disk(device, tmp_path):
    assert compile_and_count(device, TORCHINDUCTOR_CACHE_DIR=str(tmp_path)) == "True True True\n"
    assert any((tmp_path / "fxgraph").iterdir())


def test_without_a_compiler_the_model_runs_as_it_is(device, tmp_path):
    missing = str(tmp_path / "no-compiler")
    caches = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TRITON_CACHE_DIR": str(tmp_path)}
    assert compile_and_count(device, CXX=missing, CC=missing, **caches) == "False True True\n"
