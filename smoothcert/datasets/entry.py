"""One file of an upload, whether it stands alone, in a folder or in an archive."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from smoothcert.errors import InputError
from smoothcert.limits import Limits

CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Entry:
    name: str
    """Its path within the upload. The upload itself has none, since its name is not to be trusted."""
    size: int | None
    """None for a compressed stream, which cannot seek either."""
    open: Callable[[], IO[bytes]]
    path: Path | None = None
    """Where it lies, if it is a file of its own."""

    @property
    def title(self) -> str:
        return repr(self.name) if self.name else "the file"

    def read(self, limits: Limits) -> bytes:
        """All of it, if that fits in memory."""
        what = f"The size in bytes of {self.title}"
        limits.enforce("tensor_bytes", self.size or 0, what)
        chunks, size = [], 0
        with self.open() as file:
            while chunk := file.read(CHUNK_BYTES):
                chunks.append(chunk)
                size += len(chunk)
                limits.enforce("tensor_bytes", size, what)
        return b"".join(chunks)

    def for_library(self, limits: Limits) -> Path | io.BytesIO:
        """In a form in which another library can seek freely."""
        return self.path or io.BytesIO(self.read(limits))


def on_disk(path: Path, name: str) -> Entry:
    return Entry(name, path.stat().st_size, lambda: path.open("rb"), path)


def damaged(title: str, cause: object) -> InputError:
    return InputError(f"Cannot read {title}: it is damaged or cut short ({str(cause)[:200]}). Save or copy it again.")


@contextlib.contextmanager
def parsing(title: str) -> Iterator[None]:
    """Around a call to another library's parser, which may raise or warn of anything on a damaged file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"Cannot read {title}: it needs more memory than there is, or it is damaged.") from error
    except Exception as error:
        raise damaged(title, str(error) or type(error).__name__) from error


def some(names: Iterable[str]) -> str:
    """A list for a message, cut short if it is long."""
    names = list(names)
    return ", ".join(repr(name[:80]) for name in names[:10]) + (f" and {len(names) - 10:,} more" * (len(names) > 10))
