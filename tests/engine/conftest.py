"""Every test here runs on the CPU and, where there is one, on a GPU. They need only torch, NumPy and SciPy."""

import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    torch.manual_seed(0)
    return torch.device(request.param)
