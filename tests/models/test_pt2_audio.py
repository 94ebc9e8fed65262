"""Front ends that take a spectrum of a waveform, exported as .pt2, against the module itself."""

import warnings

import pytest
import torch
from torch import fft, nn

import smoothcert
from smoothcert.errors import InputError
from smoothcert.models.load import load_network

SAMPLES = 128


class Listener(nn.Module):
    def __init__(self, front_end):
        super().__init__()
        torch.manual_seed(0)
        self.front_end = front_end
        self.register_buffer("window", torch.hann_window(32))
        self.register_buffer("mel", torch.rand(17, 8))
        self.register_buffer("cosines", torch.randn(8, 4))
        self.filter = nn.Parameter(torch.randn(17, 1, dtype=torch.complex64))
        self.head = nn.Linear(front_end(self, torch.rand(1, SAMPLES)).numel(), 3)

    def forward(self, x):
        return self.head(self.front_end(self, x).flatten(1))


def spectrum(model, x):
    return torch.stft(x, 32, window=model.window, return_complex=True)


def mfcc(model, x):
    z = spectrum(model, x.reshape(-1, SAMPLES))
    z /= model.window.square().sum().sqrt()
    decibels = 10 * (z.abs().pow(2.0).mT @ model.mel).clamp(min=1e-10).log10()
    return torch.max(decibels, decibels.amax((1, 2), keepdim=True) - 20) @ model.cosines


def window_made_in_forward(model, x):
    window = torch.hamming_window(20, device=x.device) * torch.kaiser_window(20, True, 2.0, device=x.device)
    settings = {"center": False, "normalized": True, "onesided": False, "return_complex": True}
    return torch.view_as_real(torch.stft(x, 32, 12, 20, window, **settings))


def complex_arithmetic(model, x):
    z = spectrum(model, x) * model.filter * torch.exp(0.5j * torch.arange(17.0))
    return (z * z.conj()).real.sqrt() + z.imag


def every_normalisation(model, x):
    parts = []
    for norm in ("backward", "ortho", "forward"):
        both_ways = fft.fft(x * (1 + 2j), norm=norm).real + fft.ifft(x * (1 - 1j), norm=norm).imag
        parts += [both_ways, fft.irfft(fft.rfft(x, norm=norm) * 1j, 100, norm=norm)]
    return torch.cat(parts, 1)


def exported(model, folder, batch=2, *, dynamic=False, decomposed=False):
    with warnings.catch_warnings(action="ignore"):
        free = ({0: torch.export.Dim.DYNAMIC},) if dynamic else None
        program = torch.export.export(model.eval(), (torch.rand(batch, SAMPLES),), dynamic_shapes=free)
        torch.export.save(program.run_decompositions() if decomposed else program, folder / "model.pt2")
    return folder / "model.pt2"


def assert_same(network, model):
    for rows in (1, 5):
        x = torch.randn(rows, SAMPLES, generator=torch.Generator().manual_seed(1), requires_grad=True)
        found, expected = network.function((SAMPLES,))(x), model(x)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
        gradients = (torch.autograd.grad(y[:, 0].sum(), x)[0] for y in (found, expected))
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("front_end", "way"),
    [
        (mfcc, {"batch": 1}),
        (mfcc, {"dynamic": True}),
        (window_made_in_forward, {}),
        (window_made_in_forward, {"decomposed": True}),
        (complex_arithmetic, {}),
        (every_normalisation, {"decomposed": True}),
    ],
)
def test_scores_and_gradients_are_the_modules_at_any_batch_size(tmp_path, front_end, way):
    model = Listener(front_end)
    network = load_network(exported(model, tmp_path, **way))
    assert network.slow_path is None
    assert_same(network, model)


def test_a_job_gives_the_modules_own_rows(tmp_path):
    model, x = Listener(complex_arithmetic), torch.randn(4, SAMPLES)
    ours, theirs = (
        smoothcert.certify(each, x, sigma=0.2, n=200, seed=0) for each in (exported(model, tmp_path), model)
    )
    assert [(row.prediction, row.votes) for row in ours.rows] == [(row.prediction, row.votes) for row in theirs.rows]


def test_the_inverse_is_read_once_it_is_decomposed_as_advised(tmp_path):
    model = Listener(lambda m, x: torch.istft(spectrum(m, x) * m.mel[:, :1], 32, window=m.window))
    with pytest.raises(InputError, match=r"(?s)istft.*run_decompositions"):
        load_network(exported(model, tmp_path))
    assert_same(load_network(exported(model, tmp_path, decomposed=True)), model)


@pytest.mark.parametrize("part", [torch.conj, torch.real])
def test_a_write_to_a_part_of_a_complex_tensor_is_refused_with_advice_that_works(tmp_path, part):
    def writing(take):
        return Listener(lambda m, x: take(z := spectrum(m, x)).mul_(2).abs() + z.imag)

    with pytest.raises(InputError, match="Clone that"):
        load_network(exported(writing(part), tmp_path))
    model = writing(lambda z: part(z).clone())
    assert_same(load_network(exported(model, tmp_path)), model)
