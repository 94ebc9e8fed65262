"""The operators that a graph may use. Each computes only with its operands: none touches a file, or is random."""

import math
import operator
from typing import Any

import torch
from torch._ops import OpOverload

from smoothcert.errors import InputError
from smoothcert.models.graphs.values import Operator, aten
from smoothcert.models.refusals import random_model

_ELEMENTWISE = """
    abs absolute acos acosh add addcdiv addcmul angle arccos arcsin arctan asin asinh atan atan2 atanh bitwise_and
    bitwise_not bitwise_or bitwise_xor __and__ __or__ __xor__ ceil clamp clamp_max clamp_min clip complex conj
    copysign cos cosh deg2rad div divide eq erf erfc erfinv exp exp2 expm1 floor floor_divide fmax fmin fmod frac ge
    greater greater_equal gt heaviside hypot imag isclose isfinite isinf isnan le lerp less less_equal lgamma log
    log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor logit lt masked_fill maximum minimum mul
    multiply nan_to_num ne neg negative not_equal polar pow rad2deg real reciprocal remainder round rsqrt rsub sgn
    sign signbit sin sinc sinh special_erf special_expit special_ndtr sqrt square sub subtract tan true_divide trunc
    where xlogy
"""
_ACTIVATIONS = """
    celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid log_softmax _log_softmax mish
    prelu _prelu_kernel relu relu6 rrelu selu sigmoid silu softmax _softmax _safe_softmax softplus softshrink tanh
    threshold
"""
_REDUCTIONS = """
    all amax amin aminmax any argmax argmin argsort bucketize cdist cosine_similarity count_nonzero cummax cummin
    cumprod cumsum diff dist frobenius_norm kthvalue linalg_norm linalg_vector_norm logcumsumexp logsumexp max mean
    median min nanmean nansum norm pairwise_distance prod searchsorted sort std std_mean sum topk trace var var_mean
"""
_SHAPES = """
    alias broadcast_tensors broadcast_to cat channel_shuffle chunk clone col2im concat concatenate constant_pad_nd
    contiguous copy detach diag diag_embed diagonal dstack embedding expand expand_as flatten flip fliplr flipud
    gather hstack im2col index index_add index_copy index_fill index_put index_select item lift_fresh lift_fresh_copy
    meshgrid moveaxis movedim mT narrow numpy_T one_hot pad permute pixel_shuffle pixel_unshuffle ravel
    reflection_pad1d reflection_pad2d reflection_pad3d repeat repeat_interleave replication_pad1d replication_pad2d
    replication_pad3d reshape reshape_as resolve_conj resolve_neg roll rot90 scatter scatter_add scatter_reduce select
    select_scatter slice slice_scatter split split_with_sizes squeeze stack swapaxes swapdims sym_numel sym_size t
    take_along_dim tensor_split tile to _to_copy transpose tril triu type_as unbind unflatten unfold unsafe_chunk
    unsafe_split _unsafe_index _unsafe_view unsqueeze view view_as view_as_complex view_as_real vstack
"""
_FACTORIES = """
    arange empty empty_like eye fill full full_like linspace new_empty new_full new_ones new_zeros ones ones_like
    scalar_tensor zero zeros zeros_like
"""
_LAYERS = """
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d adaptive_max_pool1d
    adaptive_max_pool2d adaptive_max_pool3d addmm addmv affine_grid_generator alpha_dropout avg_pool1d avg_pool2d
    avg_pool3d baddbmm batch_norm bilinear bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    convolution dot dropout einsum feature_alpha_dropout feature_dropout fft_fft fft_fft2 fft_fftn fft_fftshift
    fft_ifft fft_ifft2 fft_ifftn fft_ifftshift fft_irfft fft_irfft2 fft_irfftn fft_rfft fft_rfft2 fft_rfftn
    grid_sampler grid_sampler_2d group_norm gru gru_cell inner instance_norm kron layer_norm linalg_inv linalg_matmul
    linalg_solve linear lstm lstm_cell matmul max_pool1d max_pool2d max_pool2d_with_indices max_pool3d mm mv
    _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training native_dropout
    native_group_norm native_layer_norm outer rms_norm rnn_relu rnn_tanh scaled_dot_product_attention tensordot
    upsample_bicubic2d _upsample_bicubic2d_aa upsample_bilinear2d _upsample_bilinear2d_aa upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact2d upsample_trilinear3d
    _weight_norm
"""
_SPECTRA = """
    bartlett_window blackman_window _conj conj_physical _fft_c2c _fft_c2r _fft_r2c fft_fftfreq fft_hfft fft_ihfft
    fft_rfftfreq hamming_window hann_window i0 kaiser_window stft
"""
ALLOWED = frozenset((_ELEMENTWISE + _ACTIVATIONS + _REDUCTIONS + _SHAPES + _FACTORIES + _LAYERS + _SPECTRA).split())

_RANDOM = ("rand", "bernoulli", "normal", "uniform", "multinomial", "poisson", "exponential", "rrelu_with_noise")
_CHECKS = ("_assert_tensor_metadata", "_assert_scalar", "_assert_async", "sym_constrain_range")
_NOT_TENSORS = ("item", "sym_numel", "sym_size")

_SIZE_ARITHMETIC: dict[str, Operator] = {
    f"{function.__module__}.{function.__name__}": function
    for function in (
        *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.truediv, operator.mod, operator.pow),
        *(operator.eq, operator.ne, operator.le, operator.lt, operator.ge, operator.gt, operator.and_, operator.or_),
        *(operator.neg, operator.pos, math.trunc, torch.sym_float, torch.sym_int, torch.sym_max, torch.sym_min),
    )
}


def is_check(target: str) -> bool:
    """Whether the operator only asserts something about the example input."""
    return target.removeprefix("torch.ops.aten.").startswith(_CHECKS)


def size_arithmetic(target: str, operands: list[Any]) -> Operator | None:
    """The function, if the operator is arithmetic on sizes; `operands` are their values for the example."""
    if target not in _SIZE_ARITHMETIC:
        return None
    if not all(isinstance(item, int | float) for item in operands) or (target.endswith("pow") and operands[1] > 64):
        raise ValueError(f"{target} is not applied to sizes")
    return _SIZE_ARITHMETIC[target]


def resolve(target: str) -> tuple[OpOverload, bool]:
    """The operator without side effects that computes `target`, and whether `target` writes to its first operand."""
    name, _, overload = target.removeprefix("torch.ops.aten.").partition(".")
    in_place = name not in ALLOWED
    plain = name if not in_place else name.replace("__i", "__", 1) if name.endswith("__") else name.removesuffix("_")
    if not target.startswith("torch.ops.aten.") or plain not in ALLOWED:
        raise _refusal(target)
    if overload not in getattr(aten, name).overloads():
        raise _refusal(target)
    found = getattr(getattr(aten, name), overload)
    if in_place:
        packet = getattr(aten, plain)
        forms = (getattr(packet, other) for other in packet.overloads())
        found = next((form for form in forms if _signature(form) == _signature(found)), None)
    if found is None or any(parameter.is_out for parameter in found._schema.arguments):
        raise _refusal(target)
    if plain not in _NOT_TENSORS and not all("Tensor" in str(result.type) for result in found._schema.returns):
        raise _refusal(target)
    return found, in_place


def _signature(form: OpOverload) -> list[tuple[str, str]]:
    """Without the first operand's name, which is `self` in `dropout_` and `input` in `dropout`."""
    return [(item.name if position else "", str(item.type)) for position, item in enumerate(form._schema.arguments)]


def _refusal(target: str) -> InputError:
    name = target.removeprefix("torch.ops.")[:100]
    if name.removeprefix("aten.").startswith(_RANDOM):
        return random_model(name)
    return InputError(
        f"The model uses the operator {name!r}, which is not among those that smoothcert runs. These lines may break "
        "it into simpler ones:\n"
        "    program = torch.export.export(model.cpu().eval(), (example,)).run_decompositions()\n"
        '    torch.export.save(program, "model.pt2")\n'
        "Or run the module itself with smoothcert.certify(model, x, y, sigma=...)."
    )
