"""WAV files of one length, through soundfile."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.entry import Entry, damaged, parsing
from smoothcert.datasets.labels import Labels
from smoothcert.datasets.raw import RawArray, RawSamples, declared_bytes
from smoothcert.errors import InputError, needing_extra
from smoothcert.limits import Limits

_FLOAT = np.dtype(np.float32)


def read_sounds(files: Sequence[Entry], labels: Labels | None, notes: tuple[str, ...], limits: Limits) -> RawSamples:
    """Each is (samples,), or (channels, samples) as in torchaudio, with full scale at -1 and 1."""
    with needing_extra("Reading WAV files", "audio"):
        import soundfile

    def opened(entry: Entry) -> Any:
        source = entry.for_library(limits)
        return soundfile.SoundFile(source if isinstance(source, io.BytesIO) else bytes(source))

    with parsing(files[0].title), opened(files[0]) as sound:
        first = sound.samplerate, sound.channels, sound.frames
    _, channels, length = first
    shape = (length,) if channels == 1 else (channels, length)
    declared_bytes(files[0].title, shape, _FLOAT.itemsize, limits)
    declared_bytes("the sounds", (len(files), *shape), _FLOAT.itemsize, limits, "unpacked_bytes")

    def blocks() -> Iterator[NDArray[Any]]:
        for entry in files:
            with parsing(entry.title), opened(entry) as sound:
                if (form := (sound.samplerate, sound.channels, sound.frames)) != first:
                    raise InputError(
                        f"{entry.title} has {_worded(*form)}, and {files[0].title} has {_worded(*first)}. Resample, "
                        "pad or cut them all to what the model takes, as was done for its training."
                    )
                samples = sound.read(length, "float32")
            if len(samples) != length:
                raise damaged(entry.title, "it has fewer samples than its header says")
            yield samples.T[None]

    note = f"Each sound has {_worded(*first)}, with full scale at -1 and 1. None was resampled."
    return RawSamples(
        "audio", RawArray((len(files), *shape), _FLOAT, blocks), labels, None, (*notes, note), batched=True
    )


def _worded(rate: int, channels: int, length: int) -> str:
    return f"{length:,} samples at {rate:,} Hz in {channels} channel{'s' * (channels != 1)}"
