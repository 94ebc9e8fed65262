"""Import and call the code that a user names on their own machine. No service ever comes here."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from smoothcert.errors import InputError
from smoothcert.models.refusals import first_line

# A file in no package is imported below this name, so that its own cannot collide with another module's.
_LONE_FILES = "smoothcert_user_code"
_FORMS = "Give it as net.py:Net or package.module:Net."


@contextmanager
def imported(reference: str) -> Iterator[Any]:
    """What `file.py:Name` or `package.module:Name` names. Within the block it can import what lies beside it."""
    place, _, name = reference.rpartition(":")
    if not (place and all(part.isidentifier() for part in name.split("."))):
        raise InputError(f"{reference!r} does not name a class. {_FORMS}", field="model_class")
    file = Path(place).expanduser().resolve() if place.endswith(".py") else None
    if file is None and not all(part.isidentifier() for part in place.split(".")):
        raise InputError(f"{place!r} is neither a .py file nor a module's name. {_FORMS}", field="model_class")
    if file is not None and not file.is_file():
        raise InputError(f"There is no file {place!r}.", field="model_class")
    folders = [_root(file), file.parent, Path.cwd()] if file else [Path.cwd()]
    with searching(folders):
        with running(f"Importing {place}"):
            module = _import_file(file) if file else importlib.import_module(place)
            found: Any = module
            for part in name.split("."):
                found = getattr(found, part, None)
        if found is None:
            own = (key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__)
            raise InputError(
                f"{place} has no {name}. It defines: {', '.join(own)[:300] or 'nothing'}.", field="model_class"
            )
        yield found


@contextmanager
def running(what: str, advice: str = "") -> Iterator[None]:
    """Around a user's code: it sees none of our arguments, prints beside the result, and fails with its own line."""
    arguments, sys.argv = sys.argv, sys.argv[:1]
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SystemExit as error:
        raise InputError(
            f"{what} ended the program{_where(error)}. Put what the file does as a script under "
            '`if __name__ == "__main__":`.',
            field="model_class",
        ) from error
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        cause += f".{advice}" if advice and isinstance(error, TypeError) else ""
        raise InputError(f"{what} failed{_where(error)}: {cause}", field="model_class") from error
    finally:
        sys.argv = arguments


def _where(error: BaseException) -> str:
    """The last line of the user's own that led to the error."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        path = Path(frame.f_code.co_filename)
        if package not in ("smoothcert", *sys.stdlib_module_names) and "site-packages" not in path.parts:
            return f" at {path.name}, line {line}"
    return ""


def _root(file: Path) -> Path:
    """The folder above the outermost package that holds the file; its own folder if none does."""
    folder = file.parent
    while (folder / "__init__.py").is_file() and folder.name.isidentifier():
        if folder.name in sys.stdlib_module_names:
            break
        folder = folder.parent
    return folder


def _import_file(file: Path) -> ModuleType:
    if (root := _root(file)) != file.parent:
        return importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"))
    for name in _loaded(_LONE_FILES):
        del sys.modules[name]
    package = sys.modules[_LONE_FILES] = importlib.util.module_from_spec(ModuleSpec(_LONE_FILES, None))
    package.__path__ = [str(root)]
    spec = importlib.util.spec_from_file_location(f"{_LONE_FILES}.{file.stem.replace('.', '_')}", file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _loaded(package: str) -> dict[str, ModuleType]:
    return {name: module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package}


@contextmanager
def searching(folders: list[Path]) -> Iterator[None]:
    """Imports look in these folders first, even for a name that is already loaded from elsewhere.

    Two repositories may each have a `layers.py`, and one's class built on the other's layers is another function.
    Afterwards the folders come last, so that a `forward` can still import, and nothing in them hides a library.
    """
    paths, before = list(dict.fromkeys(map(str, folders))), list(sys.path)
    sys.path[:0] = paths
    importlib.invalidate_caches()
    names = {entry.stem for folder in folders for entry in folder.iterdir()} - sys.stdlib_module_names
    hidden = {
        name: sys.modules.pop(name)
        for package in names & sys.modules.keys()
        if _is_from_elsewhere(package, folders)
        for name in _loaded(package)
    }
    try:
        yield
    finally:
        sys.path[:] = dict.fromkeys([*before, *sys.path])
        for name in [name for package in {name.partition(".")[0] for name in hidden} for name in _loaded(package)]:
            del sys.modules[name]
        sys.modules.update(hidden)


def _is_from_elsewhere(package: str, folders: list[Path]) -> bool:
    """Whether a fresh import would find this name in one of the folders, and what is loaded came from another place."""
    if package in ("smoothcert", "__main__") or (spec := PathFinder.find_spec(package)) is None:
        return False
    place = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or ""))
    files = (vars(module).get("__file__") for module in _loaded(package).values() if module)
    return place.parent in folders and any(
        file and not Path(file).resolve().is_relative_to(place.resolve()) for file in files
    )
