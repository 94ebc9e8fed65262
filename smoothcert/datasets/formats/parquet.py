"""Parquet files, through pyarrow: tables of features, and the sets of images or sounds on the Hugging Face Hub."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.entry import Entry, damaged, parsing, some
from smoothcert.datasets.formats.columns import find_columns
from smoothcert.datasets.formats.grid import Grid, text_of
from smoothcert.datasets.formats.sheet import SAMPLE_ROWS, Line, column_asked_for, label_columns
from smoothcert.datasets.formats.table import Body, read_cells, table_samples
from smoothcert.datasets.formats.wav import read_sounds
from smoothcert.datasets.images import ImageSet
from smoothcert.datasets.labels import read_labels
from smoothcert.datasets.options import NO_LABELS, DataOptions
from smoothcert.datasets.raw import RawSamples, in_memory
from smoothcert.datasets.sniff import kind_of
from smoothcert.errors import InputError, Reading, UnstatedError, needing_extra
from smoothcert.limits import Limits

_SHARD = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?(?=\.parquet$)|(?:^|(?<=/))(part[-.]\d+[^/]*?|\d+)(?=\.parquet$)")
_VALUE_BYTES = 8


def set_name(name: str) -> str:
    """What the shards of one table have in common.

    >>> set_name("data/test-00001-of-00004.parquet"), set_name("test/0000.parquet")
    ('data/test.parquet', 'test/.parquet')
    """
    return _SHARD.sub("", name)


class _Shards:
    """The files of one table, of which only the descriptions are read at first."""

    def __init__(self, entries: Sequence[Entry], limits: Limits) -> None:
        with needing_extra("Reading Parquet", "tables"):
            import pyarrow as pa
            from pyarrow import parquet

        self.pa, self.entry, self._limits = pa, entries[0], limits
        self.files = []
        self.group_rows: list[list[int]] = []
        for entry in entries:
            with parsing(entry.title):
                source = entry.for_library(limits)
                described = parquet.read_metadata(source)
                # As a dictionary, a long text that fills a column is held once.
                leaves = (described.schema.column(at) for at in range(described.num_columns))
                texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
                self.files.append(parquet.ParquetFile(source, metadata=described, read_dictionary=texts))
                self.group_rows.append([described.row_group(at).num_rows for at in range(described.num_row_groups)])
                self.schema = self.files[0].schema_arrow
            if not self.files[-1].schema_arrow.equals(self.schema):
                raise InputError(f"{entry.title} has other columns than {self.entry.title}. Give shards of one table.")
        self.names: list[str] = self.schema.names
        if not any(size > 0 for sizes in self.group_rows for size in sizes):
            raise InputError(f"There are no rows in {self.entry.title}.")

    def read(self, names: Sequence[str]) -> Any:
        groups = [(file, group) for file in self.files for group in range(file.num_row_groups)]
        self._require_small(groups, names)
        with parsing(self.entry.title):
            return self.pa.concat_tables([file.read(names) for file in self.files])

    def read_group(self, file: Any, group: int, name: str) -> Any:
        self._require_small([(file, group)], [name])
        with parsing(self.entry.title):
            return file.read_row_group(group, [name]).column(0)

    def _require_small(self, groups: list[tuple[Any, int]], names: Sequence[str]) -> None:
        wanted, size = {name.partition(".")[0] for name in names}, 0
        with parsing(self.entry.title):
            for file, group in groups:
                described = file.metadata.row_group(group)
                for chunk in map(described.column, range(described.num_columns)):
                    if chunk.path_in_schema.partition(".")[0] in wanted:
                        size += max(chunk.total_uncompressed_size, chunk.num_values * _VALUE_BYTES)
        self._limits.enforce("tensor_bytes", size, f"The unpacked size in bytes of {self.entry.title}")

    def class_names(self) -> dict[str, tuple[str, ...]]:
        """Of each column that Hugging Face's `datasets` wrote as a ClassLabel."""
        with parsing(self.entry.title):
            features = self._metadata(b"huggingface").get("info", {}).get("features", {})
            described = {name: features.get(name) for name in self.names if isinstance(features.get(name), dict)}
            return {name: tuple(map(str, each["names"])) for name, each in described.items() if "names" in each}

    def row_names(self) -> list[str]:
        """The columns in which pandas kept a DataFrame's index."""
        with parsing(self.entry.title):
            return [name for name in self._metadata(b"pandas").get("index_columns", ()) if isinstance(name, str)]

    def _metadata(self, library: bytes) -> Any:
        return json.loads((self.schema.metadata or {}).get(library, "{}"))


def read_parquet(entries: Sequence[Entry], options: DataOptions, limits: Limits) -> RawSamples | ImageSet:
    shards = _Shards(entries, limits)
    header, classes = Line(-1, shards.names), shards.class_names()
    if len(set(shards.names)) < len(shards.names):
        raise InputError(f"Two columns of {shards.entry.title} have one name. Give each column its own name.")
    ignored = {column_asked_for(name, header, len(header.cells), "ignore") for name in options.ignore or ()}
    nested = [at for at, field in enumerate(shards.schema) if field.type.num_fields and at not in ignored]
    if not nested:
        return _table(shards, header, classes, options, limits)
    label = _label_column(header, classes, options)
    name = _only_input([header.cells[at] for at in nested if header.cells[at] != label], options)
    raw = None if label is None else _values(shards, shards.read([label]).column(0))
    notes = [f"The inputs are in column {name!r}, and " + (f"the labels in {label!r}." if label else "have no labels.")]
    if unread := [each for at, each in enumerate(header.cells) if each not in (name, label) and at not in ignored]:
        notes.append(f"These columns were not read: {some(unread)}.")
    names = classes.get(label or "")
    if not shards.pa.types.is_struct(shards.schema.field(name).type):
        return RawSamples("parquet", in_memory(_stacked(shards, name)), raw, names, tuple(notes), batched=True)
    files = _embedded_files(shards, name, limits)
    where, first = "row {}".format, options.first_label or 0
    labels = None if raw is None else read_labels(raw, len(files), options.classes or names, where, first)
    if kind_of(files[0]) == "wav":
        return read_sounds(files, labels, tuple(notes), limits)
    return ImageSet(files, labels, tuple(notes))


def _table(
    shards: _Shards, header: Line, classes: dict[str, tuple[str, ...]], options: DataOptions, limits: Limits
) -> RawSamples:
    table = shards.read(shards.names)

    def rows() -> Iterator[Sequence[Any]]:
        yield header.cells
        for at in range(0, table.num_rows, SAMPLE_ROWS):
            with parsing(shards.entry.title):
                cells = [column.to_pylist() for column in table.slice(at, SAMPLE_ROWS).columns]
            yield from zip(*cells, strict=True)

    grid = Grid(shards.entry, "\t", rows, header.number)
    if options.labels is None and len(classes) == 1:
        options = replace(options, labels=next(iter(classes)))
    if index := [name for name in shards.row_names() if name != options.labels]:
        options = replace(options, ignore=(*(options.ignore or ()), *index))
    first = next(islice(grid.lines(), 1, None), None)
    if first is None:
        raise InputError(f"There are no rows in {grid.title}.")
    columns = find_columns(grid, options, (header, first))
    if (values := _plain_features(shards, table.select(columns.features))) is None:
        body = read_cells(grid, columns, options, limits)
    else:
        body = Body(values, [_values(shards, table.column(at)) for at in columns.labels], range(len(values)))
    names = classes.get(header.cells[columns.labels[0]]) if len(columns.labels) == 1 else None
    return replace(table_samples("parquet", grid, columns, body, options), class_names=names)


def _plain_features(shards: _Shards, table: Any) -> NDArray[np.float32] | None:
    """The quick way, for columns of numbers that are all there and finite."""
    if not all(_is_numeric(shards, column.type) and not column.null_count for column in table.columns):
        return None
    # It is filled a column at a time, as the file has them, and turned block by block when it is stored.
    values = np.empty((table.num_columns, table.num_rows), np.float32)
    with np.errstate(over="ignore"):
        for column, target in zip(table.columns, values, strict=True):
            np.concatenate(
                [chunk.to_numpy(zero_copy_only=False) for chunk in column.chunks], out=target, casting="unsafe"
            )
            if not np.isfinite(target).all():
                return None
    return values.T


def _is_numeric(shards: _Shards, type: Any) -> bool:
    types = shards.pa.types
    return bool(types.is_integer(type) or types.is_floating(type) or types.is_boolean(type))


def _values(shards: _Shards, column: Any) -> NDArray[Any]:
    """Labels: numbers, one-hot rows, or else text."""
    with parsing(shards.entry.title):
        if _is_numeric(shards, column.type) and not column.null_count:
            return np.asarray(column.to_numpy())
        if column.type.num_fields:
            return np.array(column.to_pylist())
        encoded = column.dictionary_encode().combine_chunks()
        texts = np.array([*map(text_of, encoded.dictionary.to_pylist()), text_of(None)], object)
        return np.asarray(texts[encoded.indices.cast("int64").fill_null(len(texts) - 1).to_numpy()])


def _label_column(header: Line, classes: dict[str, tuple[str, ...]], options: DataOptions) -> str | None:
    if options.labels == NO_LABELS:
        return None
    if options.labels is not None:
        return header.cells[column_asked_for(options.labels, header, len(header.cells), "labels")]
    named = [header.cells[at] for at in label_columns(header)]
    found = [name for name in named if name in classes] or list(classes) or named
    if len(found) == 1 or len(header.cells) == 1:
        return next(iter(found), None)
    choices = (found or header.cells)[:10]
    raise UnstatedError(
        f"The labels could be in any of the columns {some(choices)}. Name one with the option labels, or set it to "
        f"{NO_LABELS}.",
        field="labels",
        readings=[Reading(f"the labels are in {name}", {"labels": name}) for name in choices],
    )


def _only_input(names: list[str], options: DataOptions) -> str:
    if len(names) == 1:
        return names[0]
    ignore = options.ignore or ()
    raise UnstatedError(
        f"One column must hold the inputs as images or lists, and {len(names)} do: {some(names)}. Leave out the others "
        "with the option ignore.",
        field="ignore",
        readings=[
            Reading(f"the inputs are in {name}", {"ignore": [*ignore, *(other for other in names if other != name)]})
            for name in names[:10]
        ],
    )


def _stacked(shards: _Shards, name: str) -> NDArray[Any]:
    """A column of lists, or of lists of lists, as one array."""
    from pyarrow import compute

    column = shards.read([name]).column(0)
    shape = [len(column)]
    with parsing(shards.entry.title):
        while column.type.num_fields and not column.null_count:
            lengths = compute.list_value_length(column).unique().to_pylist()
            if len(lengths) != 1:
                raise InputError(f"The lists in column {name!r} differ in length. Give every input the same shape.")
            shape, column = [*shape, *lengths], compute.list_flatten(column)
        if column.null_count or not _is_numeric(shards, column.type):
            raise InputError(
                f"Column {name!r} holds missing values or text. Fill them in, or leave it out with the option ignore."
            )
        return np.asarray(column.to_numpy()).reshape(shape)


def _embedded_files(shards: _Shards, name: str, limits: Limits) -> list[Entry]:
    """Each row's `bytes`. Its `path` is never opened. One group of rows is in memory at a time."""
    if shards.schema.field(name).type.get_field_index("bytes") < 0:
        raise InputError(f"Column {name!r} holds records, and not files. Leave it out with the option ignore.")

    @lru_cache(maxsize=1)
    def contents(shard: int, group: int) -> list[Any]:
        column = shards.read_group(shards.files[shard], group, f"{name}.bytes")
        with parsing(shards.entry.title):
            encoded = column.combine_chunks().flatten()[0].dictionary_encode()
            distinct = encoded.dictionary.to_pylist()
            found = [None if at is None else distinct[at] for at in encoded.indices.to_pylist()]
        if len(found) != shards.group_rows[shard][group]:
            raise damaged(shards.entry.title, "a group of rows is not as long as it says")
        return found

    def open_file(shard: int, group: int, row: int) -> io.BytesIO:
        data = contents(shard, group)[row]
        if not isinstance(data, bytes):
            raise InputError(f"Column {name!r} has paths to files, and not the files. Give the files' folder itself.")
        return io.BytesIO(data)

    limits.enforce("archive_members", sum(map(sum, shards.group_rows)), "The number of files")
    places = (
        (shard, group, row)
        for shard, sizes in enumerate(shards.group_rows)
        for group, size in enumerate(sizes)
        for row in range(size)
    )
    return [Entry(f"{name}, row {number}", None, partial(open_file, *place)) for number, place in enumerate(places)]
