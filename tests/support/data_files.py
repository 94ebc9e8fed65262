"""The same labelled 32×32 colour images in every format, each written as its own tools write it."""

import gzip
import io
import json
import pickle
import struct
import tarfile
import zipfile

import numpy as np
from PIL import Image


def images(count=12, seed=0):
    """Random bytes (count, 32, 32, 3), and labels in ascending order, as class folders give them back."""
    x = np.random.default_rng(seed).integers(0, 256, (count, 32, 32, 3), dtype=np.uint8)
    return x, np.arange(count) * 10 // count


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def npy(array):
    return written(lambda file: np.save(file, array))


def npz(*unnamed, **arrays):
    return written(lambda file: np.savez(file, *unnamed, **arrays))


def picture(pixels, format="PNG", **settings):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    return written(lambda file: image.save(file, format, **settings))


def zipped(files, method=zipfile.ZIP_STORED):
    def write(file):
        with zipfile.ZipFile(file, "w", method) as archive:
            for name, data in files.items():
                archive.writestr(zipfile.ZipInfo(name), data, method)

    return written(write)


def tarred(files, compression=""):
    def write(file):
        with tarfile.open(fileobj=file, mode=f"w:{compression}") as archive:
            for name, data in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))

    return written(write)


def idx(array):
    return struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def planes(x):
    return x.transpose(0, 3, 1, 2).reshape(len(x), -1)


def cifar_batch(x, y, protocol=2):
    names = [b"%d.png" % row for row in range(len(x))]
    batch = {b"batch_label": b"batch 1 of 1", b"labels": y.tolist(), b"data": planes(x), b"filenames": names}
    return pickle.dumps(batch, protocol)


def cifar_batch_from_python_2(x, y):
    """The opcodes that Python 2 writes, in which text and pixels are both byte strings."""
    pixels = planes(x).tobytes()
    return b"".join(
        [
            b"\x80\x02}q\x01(U\x04dataq\x02cnumpy.core.multiarray\n_reconstruct\nq\x03cnumpy\nndarray\nq\x04K\x00\x85",
            b"U\x01b\x87Rq\x05(K\x01" + struct.pack("<cH", b"M", len(x)) + b"M\x00\x0c\x86cnumpy\ndtype\nq\x06",
            b"U\x02u1K\x00K\x01\x87Rq\x07(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89",
            struct.pack("<cI", b"T", len(pixels)) + pixels + b"tbU\x06labelsq\x08]q\t(",
            *(b"K" + bytes([label]) for label in y.tolist()),
            b"eu.",
        ]
    )


def cifar_binary(x, *labels):
    return np.column_stack([*labels, planes(x)]).astype(np.uint8).tobytes()


def mat(compressed=False, **arrays):
    from scipy.io import savemat

    return written(lambda file: savemat(file, arrays, do_compression=compressed))


def svhn(x, y, compressed=False):
    return mat(compressed, X=x.transpose(1, 2, 3, 0), y=np.where(y == 0, 10, y).astype(np.uint8)[:, None])


def pt(make, **settings):
    """`make` builds the saved object, given torch."""
    import torch

    return written(lambda file: torch.save(make(torch), file, **settings))


def safetensors(**arrays):
    from safetensors.numpy import save

    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def hdf5(settings=None, **arrays):
    import h5py

    def write(buffer):
        with h5py.File(buffer, "w") as file:
            for name, array in arrays.items():
                file.create_dataset(name, data=array, **settings or {})

    return written(write)


def mat73(**arrays):
    """As MATLAB's save -v7.3 lays it out: a text header, then HDF5 with the axes reversed."""
    import h5py

    def write(buffer):
        with h5py.File(buffer, "w", userblock_size=512) as file:
            for name, array in arrays.items():
                file[name] = array.T
                file[name].attrs["MATLAB_class"] = np.bytes_(array.dtype.name.replace("float64", "double"))

    return b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + written(write)[128:]


def parquet(features=None, **columns):
    """`features` is what Hugging Face's `datasets` records of the columns."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table(columns, metadata=features and {"huggingface": json.dumps({"info": {"features": features}})})
    return written(lambda file: pq.write_table(table, file, row_group_size=max(5, len(table) // 3)))


def hub_images(x, y, names=tuple("abcdefghij")):
    features = {"img": {"_type": "Image"}, "kind": {"names": list(names), "_type": "ClassLabel"}}
    return parquet(features, img=[{"bytes": picture(pixels), "path": None} for pixels in x], kind=y)


def xlsx(rows=None, **sheets):
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, lines in (sheets or {"Sheet1": rows}).items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(line)
    return written(book.save)


def wav(samples, rate=8000, subtype="PCM_16"):
    import soundfile

    return written(lambda file: soundfile.write(file, samples, rate, subtype, format="WAV"))


def class_folders(x, y, root=""):
    return {f"{root}{label}/{row}.png": picture(pixels) for row, (pixels, label) in enumerate(zip(x, y, strict=True))}


def listed(x, y):
    lines = "".join(f"image_{row}.png,{label}\n" for row, label in enumerate(y))
    files = {f"images/image_{row}.png": picture(pixels) for row, pixels in enumerate(x)}
    return {"labels.csv": f"file,label\n{lines}".encode(), **files}


def table(x, y):
    rows = planes(x)
    lines = [["label", *(f"pixel{at}" for at in range(rows.shape[1]))], *np.column_stack([y, rows]).tolist()]
    return "".join(",".join(map(str, line)) + "\n" for line in lines).encode()


def _floats(x):
    return x.transpose(0, 3, 1, 2).astype(np.float32) / 255


FORMATS = {
    "npz": lambda x, y: npz(x=x, y=y),
    "npz compressed": lambda x, y: written(lambda file: np.savez_compressed(file, images=x, labels=y)),
    "npz floats": lambda x, y: npz(X_test=_floats(x), Y_test=np.eye(10)[y]),
    "npz doubles": lambda x, y: npz(data=x / 255, targets=y[:, None].astype(float)),
    "npz unnamed": lambda x, y: npz(np.asfortranarray(x), y.astype(">i4")),
    "npy pair in zip": lambda x, y: zipped({"set/x.npy": npy(x), "set/y.npy": npy(y)}, zipfile.ZIP_DEFLATED),
    "npy pair in tar": lambda x, y: tarred({"./x.npy": npy(x.astype(np.int64)), "./y.npy": npy(y)}),
    "npz in tar.xz": lambda x, y: tarred({"set.npz": npz(x=x, y=y), "README": b"Images."}, "xz"),
    "safetensors": lambda x, y: safetensors(pixel_values=_floats(x), labels=y),
    "pt": lambda x, y: pt(lambda torch: {"x": torch.tensor(_floats(x)), "y": torch.tensor(y)}),
    "pt legacy tuple": lambda x, y: pt(
        lambda torch: (torch.tensor(x), torch.tensor(y)), _use_new_zipfile_serialization=False
    ),
    "pt pairs": lambda x, y: pt(lambda torch: list(zip(torch.tensor(_floats(x)), y.tolist(), strict=True))),
    "idx": lambda x, y: zipped({"a": idx(x), "b": idx(y)}),
    "idx.gz": lambda x, y: tarred(
        {
            "t10k-images-idx3-ubyte.gz": gzip.compress(idx(x), mtime=0),
            "t10k-labels-idx1-ubyte.gz": gzip.compress(idx(y), mtime=0),
        }
    ),
    "cifar batch": cifar_batch,
    "cifar batch, protocol 5": lambda x, y: cifar_batch(x, y, 5),
    "cifar batch, Python 2": cifar_batch_from_python_2,
    "cifar archive": lambda x, y: tarred(
        {"cifar/data_batch_1": cifar_batch(x[::-1], y), "cifar/test_batch": cifar_batch(x, y)}, "gz"
    ),
    "cifar binary": cifar_binary,
    "cifar-100 binary": lambda x, y: cifar_binary(x, 19 - y, y),
    "cifar matlab": lambda x, y: mat(data=planes(x), labels=y[:, None], batch_label="batch 1 of 1"),
    "svhn": svhn,
    "svhn compressed": lambda x, y: svhn(x, y, compressed=True),
    "class folders in zip": lambda x, y: zipped(class_folders(x, y)),
    "class folders in tar.bz2": lambda x, y: tarred(class_folders(x, y, "set/test/"), "bz2"),
    "images and csv": lambda x, y: zipped(listed(x, y)),
    "hdf5": lambda x, y: hdf5({"compression": "gzip"}, **{"test/images": x, "test/labels": y, "train/images": x[:2]}),
    "hdf5 in zip": lambda x, y: zipped({"set.h5": hdf5(x=_floats(x), y=y)}),
    "matlab 7.3": lambda x, y: mat73(X=x.transpose(1, 2, 3, 0), y=np.where(y, y, 10.0)[:, None]),
    "parquet images": hub_images,
    "parquet shards": lambda x, y: zipped(
        {
            "data/test-00001-of-00002.parquet": hub_images(x[1:], y[1:]),
            "data/test-00000-of-00002.parquet": hub_images(x[:1], y[:1]),
            "data/train-00000-of-00001.parquet": hub_images(x[:1], y[:1]),
        }
    ),
    "parquet lists": lambda x, y: parquet(pixels=x.tolist(), label=y),
    "csv": table,
    "csv.gz": lambda x, y: gzip.compress(table(x, y), mtime=0),
}
