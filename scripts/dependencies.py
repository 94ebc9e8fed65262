"""Print the dependencies in pyproject.toml, one on each line, for `pip install -r`.

python scripts/dependencies.py api       those of the API's image: with S3, and without torch
python scripts/dependencies.py lowest    each required one, at the lowest version that is declared
"""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
required = project["dependencies"]
lists = {
    "api": [each for each in (*required, *project["optional-dependencies"]["s3"]) if not each.startswith("torch")],
    "lowest": [re.sub(r">=([^,]+).*", r"==\1", each) for each in required],
}
print(*lists[sys.argv[1]], sep="\n")
