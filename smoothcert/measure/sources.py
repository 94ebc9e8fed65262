"""Standard variates with their tails intact, on the CPU and on a GPU.

A sampler that cannot reach an event hides it from the vote, and so overstates the vote rate. torch's float32
normals stop at 5.8 on the CPU and 6.7 on CUDA, which is too soon at ImageNet size. Here the mass out of reach is
below 2^-52 for each coordinate.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# A 31-bit uniform is coarse near 0, so an exponential past this point is drawn again. The exponential has no
# memory: given that it passed the point, it is the point plus a fresh one.
_COARSE_BELOW = 2**15
_COARSE_POINT = 16 * math.log(2)


class NumpySource:
    """Float32 arrays, at about twice the speed of `Generator.standard_normal`."""

    def __init__(self, seed: np.random.SeedSequence) -> None:
        self._generator = np.random.Generator(np.random.SFC64(seed))

    def normal(self, rows: int, columns: int) -> Floats:
        """Box-Muller: an exponential gives the length of a pair, and a uniform its angle."""
        pairs = (rows * columns + 1) // 2
        length = self._exponential(self._bits(pairs))
        length *= np.float32(2)
        np.sqrt(length, out=length)
        angle = self._bits(pairs).astype(np.float32)
        angle *= np.float32(math.pi / 2**31)
        out = np.empty((2, pairs), np.float32)
        np.cos(angle, out=out[0])
        np.sin(angle, out=out[1])
        out *= length
        return out.reshape(-1)[: rows * columns].reshape(rows, columns)

    def laplace(self, rows: int, columns: int) -> Floats:
        bits = self._bits(rows * columns)
        out = self._exponential(bits)
        return np.copysign(out, bits.view(np.float32), out=out).reshape(rows, columns)

    def uniform(self, rows: int, columns: int) -> Floats:
        out = self._bits(rows * columns).astype(np.float32)
        out += np.float32(0.5)
        out *= np.float32(2**-31)
        return out.reshape(rows, columns)

    def gamma(self, shape: float, rows: int) -> NDArray[np.float64]:
        return self._generator.standard_gamma(shape, (rows, 1))

    def _bits(self, count: int) -> NDArray[np.int32]:
        return self._generator.bit_generator.random_raw((count + 1) // 2).view(np.int32)[:count]

    def _exponential(self, bits: NDArray[np.int32]) -> Floats:
        """From the low 31 bits; the sign bit stays free."""
        low = bits & np.int32(2**31 - 1)
        out = low.astype(np.float32)
        out += np.float32(0.5)
        out *= np.float32(2**-31)
        np.log(out, out=out)
        np.negative(out, out=out)
        coarse = np.flatnonzero(low < _COARSE_BELOW)
        out[coarse] = _COARSE_POINT + self._generator.standard_exponential(len(coarse))
        return out


class CudaSource:
    """Float64 tensors. torch builds its float64 variates from 53 bits, and takes a 64-bit seed on CUDA."""

    def __init__(self, seed: np.random.SeedSequence, device: torch.device) -> None:
        key, offset = (int(word) for word in seed.generate_state(2, np.uint64))
        self._generator = torch.Generator(device).manual_seed(key)
        # With 64 bits alone, two blocks of the largest jobs could share their noise.
        self._generator.set_offset(offset >> 4 << 2)
        self._device = device

    def normal(self, rows: int, columns: int) -> torch.Tensor:
        return self._empty(rows, columns).normal_(generator=self._generator)

    def laplace(self, rows: int, columns: int) -> torch.Tensor:
        return self._empty(rows, columns).exponential_(generator=self._generator).copysign_(self.uniform(rows, columns))

    def uniform(self, rows: int, columns: int) -> torch.Tensor:
        return self._empty(rows, columns).uniform_(-1, 1, generator=self._generator)

    def gamma(self, shape: float, rows: int) -> torch.Tensor:
        return torch._standard_gamma(self._empty(rows, 1).fill_(shape), generator=self._generator)

    def _empty(self, rows: int, columns: int) -> torch.Tensor:
        return torch.empty(rows, columns, dtype=torch.float64, device=self._device)
