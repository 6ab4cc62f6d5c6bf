"""Values of ddmtolab's base functions for the tasks and points in a JSON file."""

import json
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    package = Path(find_spec("ddmtolab").origin).parent  # importing it would load all its algorithms
    functions = runpy.run_path(package / "Problems/BasicFunctions/basic_functions.py")
    values = [
        functions[base.title()](np.array(x), np.array(rotation), np.array(shift), 0).ravel().tolist()
        for base, x, rotation, shift in json.loads(Path(sys.argv[1]).read_text())
    ]
    print(json.dumps(values))
