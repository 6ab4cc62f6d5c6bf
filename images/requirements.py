"""Print what the image installs before Branchwork itself: python requirements.py pyproject.toml"""

import sys
import tomllib
from pathlib import Path

pyproject = tomllib.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
project, builder = pyproject["project"], pyproject["build-system"]
extras = project["optional-dependencies"]
needed = {*project["dependencies"], *extras["grpo"], *extras["llm"], *builder["requires"]}
print(*sorted(needed), sep="\n")
