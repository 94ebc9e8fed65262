"""Standard variates in float64, on the CPU and on a GPU.

A sampler that cannot reach an event hides it from the vote, and so overstates the vote rate. torch's float32 normals
stop at 5.8 on the CPU and 6.7 on CUDA, which is too soon at ImageNet size. Here each variate is a few float64
operations on uniforms of 53 bits or more. The allowance in `theory.noise.grid` rests on that, so a change to these
operations needs its bound checked again.
"""

import math
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from smoothcert.theory.noise.protocol import Floats

# The circle is cut into this many arcs, so short that two terms of a series give a turn within one to the last bit.
ARCS = 2**14
# Each arc's middle, as a complex number. Quarter turns are exact, and small angles are rounded less.
_MIDDLES = np.outer([1, 1j, -1, -1j], np.exp(2j * math.pi / ARCS * (np.arange(ARCS // 4) + 0.5))).ravel()


class NumpySource:
    """Float64 arrays."""

    def __init__(self, seed: np.random.SeedSequence) -> None:
        self._generator = np.random.Generator(np.random.SFC64(seed))

    def normal(self, rows: int, columns: int) -> Floats:
        """Box-Muller: an exponential gives the length of a pair, and a uniform its angle.

        The angle is an arc's middle plus a small turn, which is quicker than a float64 sine and cosine.
        """
        pairs = (rows * columns + 1) // 2
        length = self._log_uniform(pairs)
        length *= -2
        np.sqrt(length, out=length)
        bits = self._bits(pairs)
        turn = bits.astype(np.float64)
        turn *= math.pi / ARCS / 2**63
        square = turn * turn
        out = np.empty(pairs, np.complex128)
        cosine = square * (-1 / 2)
        cosine += 1
        np.multiply(cosine, length, out=out.real)
        square *= -1 / 6
        square += 1
        turn *= square  # Now the turn's sine.
        np.multiply(turn, length, out=out.imag)
        out *= _MIDDLES.take(bits & (ARCS - 1))
        return out.view(np.float64)[: rows * columns].reshape(rows, columns)

    def laplace(self, rows: int, columns: int) -> Floats:
        out = self._log_uniform(rows * columns)
        signs = self._bits(len(out) // 8 + 1).view(np.int8)[: len(out)]
        return np.copysign(out, signs, out=out).reshape(rows, columns)

    def uniform(self, rows: int, columns: int) -> Floats:
        out = self._bits(rows * columns).astype(np.float64)
        out *= 2.0**-63
        return out.reshape(rows, columns)

    def gamma(self, shape: float, rows: int) -> Floats:
        return self._generator.standard_gamma(shape, (rows, 1))

    def _bits(self, count: int) -> NDArray[np.int64]:
        return self._generator.bit_generator.random_raw(count).view(np.int64)

    def _log_uniform(self, count: int) -> Floats:
        """The logarithms of multiples of 2^-53 in (0, 1]. torch's float64 logarithm is quicker than NumPy's."""
        out = self._generator.random(count)
        np.subtract(1, out, out=out)
        torch.from_numpy(out).log_()
        return out


class CudaSource:
    """Float64 tensors. torch builds its float64 normals and uniforms from 53 bits, and takes a 64-bit seed on CUDA."""

    def __init__(self, seed: np.random.SeedSequence, device: torch.device) -> None:
        key, offset = (int(word) for word in seed.generate_state(2, np.uint64))
        self._generator = torch.Generator(device).manual_seed(key)
        # With 64 bits alone, two blocks of the largest jobs could share their noise.
        self._generator.set_offset(offset >> 4 << 2)
        self._seed, self._device = seed, device

    def normal(self, rows: int, columns: int) -> torch.Tensor:
        return self._empty(rows, columns).normal_(generator=self._generator)

    def laplace(self, rows: int, columns: int) -> torch.Tensor:
        return self._empty(rows, columns).exponential_(generator=self._generator).copysign_(self.uniform(rows, columns))

    def uniform(self, rows: int, columns: int) -> torch.Tensor:
        return self._empty(rows, columns).uniform_(-1, 1, generator=self._generator)

    def gamma(self, shape: float, rows: int) -> torch.Tensor:
        """From the CPU, since torch's on CUDA are made of float32 variates whatever their own type."""
        return torch.from_numpy(self._on_cpu.gamma(shape, rows)).to(self._device, non_blocking=True)

    @cached_property
    def _on_cpu(self) -> NumpySource:
        return NumpySource(self._seed)

    def _empty(self, rows: int, columns: int) -> torch.Tensor:
        return torch.empty(rows, columns, dtype=torch.float64, device=self._device)
