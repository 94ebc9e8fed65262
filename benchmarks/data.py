"""How soon 50,000 CIFAR images are ready after an upload, and how each reader compares with its library's own read.

With --readers, only the second.
"""

import io
import sys
import tempfile
from functools import partial
from pathlib import Path

import h5py
import httpx2
import numpy as np
import pyarrow.parquet as pq
import soundfile
from PIL import Image
from python_calamine import CalamineWorkbook

from benchmarks.harness import Table, best_seconds, real, timed
from smoothcert.datasets.archives import Unpacker
from smoothcert.datasets.convert import convert, read_samples
from smoothcert.datasets.formats.image import opened, pixels_of
from smoothcert.datasets.images import ImageSet
from smoothcert.datasets.options import DataOptions
from smoothcert.limits import Limits
from tests.support import data_files
from tests.support.service import running_service

REPEATS = 3


def read_with_numpy(path):
    with np.load(path) as arrays:
        return arrays["x"], arrays["y"]


def upload(http, path):
    headers = {"Content-Length": str(path.stat().st_size), "Prefer": "wait=30"}
    with path.open("rb") as file:
        record = http.post("/v1/datasets", content=iter(lambda: file.read(2**20), b""), headers=headers).json()
    assert record["status"] == "ready", record
    return record["id"]


def read_with_smoothcert(path):
    """To the values, without the checks, the fingerprint and the stored copy that every format then gets."""
    with Unpacker(Limits(), path.parent) as unpacker:
        found = read_samples(unpacker.files(path), DataOptions(), Limits())
        if not isinstance(found, ImageSet):
            return list(found.inputs.blocks())
        images = []
        for entry in found.files:
            with opened(entry.read(Limits()), entry.title) as image:
                images.append(pixels_of(image, 3))
        return images


def read_parquet(path):
    return pq.read_table(path).to_pandas().drop(columns="label").to_numpy(np.float32)


def read_hub_images(path):
    return [np.asarray(Image.open(io.BytesIO(cell["bytes"]))) for cell in pq.read_table(path)["img"].to_pylist()]


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["x"][:], file["y"][:]


def read_xlsx(path):
    return np.array(CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()[1:])


def read_wav(path):
    return [soundfile.read(file, dtype="float32")[0] for file in sorted(path.glob("*/*.wav"))]


def compare_readers(table):
    random = np.random.default_rng(0)
    features, labels = random.normal(size=(30, 200_000)), random.integers(0, 10, 200_000)
    columns = {f"f{number}": values for number, values in enumerate(features)} | {"label": labels}
    sheet = [list(columns), *np.c_[features.T, labels][:10_000].tolist()]
    x, y = data_files.images(10_000)
    large = random.integers(0, 256, (200, 224, 224, 3), np.uint8)
    sound = data_files.wav(random.uniform(-1, 1, 16_000), 16_000)
    cases = {
        "Parquet, 200,000 rows of 30": ({"": data_files.parquet(**columns)}, read_parquet),
        "Parquet, 2,000 PNGs of 32×32": ({"": data_files.hub_images(x[:2000], y[:2000])}, read_hub_images),
        "Parquet, 200 PNGs of 224×224": ({"": data_files.hub_images(large, y[:200])}, read_hub_images),
        "HDF5, 10,000 images": ({"": data_files.hdf5(x=x, y=y)}, read_hdf5),
        "HDF5 with gzip, 3,000 images": (
            {"": data_files.hdf5({"compression": 1}, x=x[:3000] // 16, y=y[:3000])},
            read_hdf5,
        ),
        "xlsx, 3,000 rows of 30": ({"": data_files.xlsx(sheet[:3001])}, read_xlsx),
        "xlsx, 10,000 rows of 30": ({"": data_files.xlsx(sheet)}, read_xlsx),
        "WAV, 1,000 files of a second": ({f"{number % 10}/{number}.wav": sound for number in range(1000)}, read_wav),
    }
    for name, (files, read) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "data")
            for inner, content in files.items():
                (path / inner).parent.mkdir(parents=True, exist_ok=True)
                (path / inner).write_bytes(content)
            baseline = best_seconds(partial(read, path), REPEATS)
            reading = best_seconds(partial(read_with_smoothcert, path), REPEATS)
            converting = best_seconds(partial(convert, path, Path(folder, "stored")), REPEATS)
        table.add(f"{name}: the library's read", baseline, "s")
        table.add(f"{name}: the reader, over that", reading / baseline, "×", at_most=1.5)
        table.add(f"{name}: checked and stored, over that", converting / baseline, "×")


def compare_uploads(table):
    x, y = (np.concatenate([array] * 5) for array in read_with_numpy(real("images/cifar10_test.npz")))
    with (
        tempfile.TemporaryDirectory() as name,
        running_service() as service,
        httpx2.Client(base_url=service.url, timeout=60) as http,
    ):
        path, stored = Path(name) / "images.npz", Path(name) / "stored"
        for save in (np.savez, np.savez_compressed):
            save(path, x=x, y=y)
            baseline = best_seconds(lambda: read_with_numpy(path), REPEATS)
            uploads = []
            for _ in range(REPEATS):
                seconds, id = timed(lambda: upload(http, path))
                uploads.append(seconds)
                http.delete(f"/v1/datasets/{id}").raise_for_status()  # so that no upload is known from the last
            table.add(f"{save.__name__}: np.load", baseline, "s")
            table.add(f"{save.__name__}: conversion alone", best_seconds(lambda: convert(path, stored), REPEATS), "s")
            table.add(f"{save.__name__}: upload over HTTP until ready", min(uploads), "s")
            table.add(f"{save.__name__}: upload until ready, over np.load", min(uploads) / baseline, "×", at_most=10)


def main():
    table = Table("Readers, and uploads of 50,000 CIFAR-10 images (the test set, five times)")
    compare_readers(table)
    if "--readers" not in sys.argv:
        compare_uploads(table)
    table.finish()


if __name__ == "__main__":
    main()
