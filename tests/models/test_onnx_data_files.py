"""ONNX models that keep their weights in a file beside them, as torch's exporter writes by default."""

import shutil

import httpx
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, numpy_helper

import smoothcert
from smoothcert.client import Client
from smoothcert.errors import InputError, LimitError
from smoothcert.limits import Limits
from smoothcert.models.load import load_network
from smoothcert.models.onnx.external import packed_with_data
from tests.models.test_onnx import floats, model_of, node
from tests.support.data_files import zipped

X = floats(6, 40)


def save_pair(folder, scale=1, **settings):
    """One weight is an initializer, and the other an attribute."""
    bias = node("Constant", [], ["b"], value=numpy_helper.from_array(floats(3), "b"))
    model = model_of([bias, node("Gemm", "xwb", "y")], ("n", 40), w=scale * floats(40, 3))
    folder.mkdir(exist_ok=True)
    settings = {"location": "net.onnx.data", "size_threshold": 0, "convert_attribute": True} | settings
    onnx.save(model, folder / "net.onnx", save_as_external_data=True, **settings)
    return folder / "net.onnx"


def relocated(path, **place):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = place.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


def zip_of(folder):
    return shutil.make_archive(str(folder), "zip", folder.parent, folder.name)


def assert_same(network, path):
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": X})
    np.testing.assert_allclose(network.function((40,))(torch.from_numpy(X)), expected, atol=1e-5)


@pytest.mark.parametrize("one_file", [True, False])
def test_the_pair_is_read_by_its_path_its_folder_or_a_zip(tmp_path, one_file):
    path = save_pair(tmp_path / "pair", all_tensors_to_one_file=one_file)
    for network in (
        load_network(path),
        load_network(path.parent),
        load_network(zip_of(path.parent), uploaded=True),
        load_network(packed_with_data(path, tmp_path), uploaded=True),
    ):
        assert network.differentiable
        assert_same(network, path)


def test_a_model_in_one_file_is_not_packed(tmp_path):
    onnx.save(model_of([node("Relu", "x", "y", name="location")]), tmp_path / "m")
    assert packed_with_data(tmp_path / "m", tmp_path) == tmp_path / "m"


def test_the_hash_covers_the_data_and_is_the_same_on_the_service(tmp_path, service):
    first, second = save_pair(tmp_path / "a"), save_pair(tmp_path / "b", scale=-1)
    assert first.read_bytes() == second.read_bytes()
    one, other = (
        smoothcert.certify(path, X, sigma=0.1, n=100, seed=0).result.provenance.files["model"]
        for path in (first, second)
    )
    assert one.function_sha256 != other.function_sha256
    with Client(service.url) as client:
        upload = client.models.wait(client.upload_model(first).id)
        assert (upload.status, upload.sha256) == ("ready", one.sha256)
        assert client.models.wait(client.upload_model(second.parent).id).status == "ready"


def test_the_service_reads_no_file_beside_an_upload(tmp_path, service):
    """Storage calls the upload `file`, so that name is always there."""
    with Client(service.url) as client:
        alone = relocated(save_pair(tmp_path / "pair", convert_attribute=False), location="file", length="12")
        upload = httpx.post(f"{service.url}/v1/models", content=alone.read_bytes()).json()
        with pytest.raises(InputError, match="not uploaded with it"):
            client.models.wait(upload["id"])


def test_an_upload_without_its_data_is_refused_with_advice_that_works(tmp_path, monkeypatch):
    path = save_pair(tmp_path / "pair")
    monkeypatch.chdir(path.parent)
    (path.parent / "alone").write_bytes(zipped({"net.onnx": path.read_bytes()}))
    for upload in (path, path.parent / "alone"):
        with pytest.raises(InputError, match=r"'net\.onnx\.data'.*that folder or a zip of it"):
            load_network(upload, uploaded=True)
    assert_same(load_network(zip_of(path.parent), uploaded=True), path)


@pytest.mark.parametrize("location", ["../outside", "ABSOLUTE", ".hidden", "net.onnx"])
def test_only_a_data_file_in_the_models_folder_is_read(tmp_path, location):
    path = save_pair(tmp_path / "pair")
    whole = onnx.load(path)
    for copy in (tmp_path / "outside", path.parent / ".hidden"):
        shutil.copy(path.parent / "net.onnx.data", copy)
    relocated(path, location=location.replace("ABSOLUTE", str(tmp_path / "outside")))
    for read in (load_network, lambda path: load_network(zip_of(path.parent)), lambda p: packed_with_data(p, tmp_path)):
        with pytest.raises(InputError, match=r"(?s)own folder.*save_as_external_data"):
            read(path)
    onnx.save(whole, path, save_as_external_data=True, location="model.onnx.data")
    assert_same(load_network(path), path)


@pytest.mark.parametrize("place", [{"offset": "-4"}, {"length": str(10**12)}, {"offset": "x"}, {"length": "8"}])
def test_a_tensor_that_its_file_does_not_hold_is_refused(tmp_path, place):
    with pytest.raises(InputError, match="truncated or damaged"):
        load_network(relocated(save_pair(tmp_path), **place))


def test_the_data_counts_against_the_limit_however_often_it_is_named(tmp_path):
    path = save_pair(tmp_path)
    model = onnx.load(path, load_external_data=False)
    for number in range(20):
        model.graph.initializer.add(name=f"w{number}", data_type=TensorProto.FLOAT)
        model.graph.initializer[-1].external_data.add(key="location", value="net.onnx.data")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(LimitError, match="with its data"):
        load_network(path, limits=Limits(tensor_bytes=5000))


def test_a_folder_of_several_models_is_refused_with_advice_that_works(tmp_path):
    path = save_pair(tmp_path)
    shutil.copy(path, tmp_path / "other.onnx")
    with pytest.raises(InputError, match=r"net\.onnx, other\.onnx.*own file"):
        load_network(tmp_path)
    assert_same(load_network(path), path)
