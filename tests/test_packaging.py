"""Three of the packages are reached through links, so the built wheel is compared with the tracked files."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_the_wheel_holds_every_tracked_file_under_one_name(tmp_path):
    listing = ["git", "ls-files", "smoothcert", "app", "models", "worker", "pyproject.toml", "README.md"]
    tracked = subprocess.check_output(listing, cwd=ROOT, text=True).split()
    for name in tracked:
        (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "source" / name, follow_symlinks=False)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, tmp_path / "source"]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    files = (name for name in tracked if "/" in name and not (ROOT / name).is_symlink())
    assert packed == {name if name.startswith("smoothcert/") else f"smoothcert/{name}" for name in files}


def test_the_api_image_gets_every_dependency_but_torch():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = {*settings["project"]["dependencies"], *settings["project"]["optional-dependencies"]["s3"]}
    listed = subprocess.check_output([sys.executable, "scripts/dependencies.py", "api"], cwd=ROOT, text=True).split()
    assert set(listed) == wanted - {"torch>=2.10"}
