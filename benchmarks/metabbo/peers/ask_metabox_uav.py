"""MetaBox's costs for the terrains and points in `.npz` files."""

import json
import sys

import numpy as np
from metaevobox.environment.problem.SOO.UAV.uav_numpy import Terrain


def costs(path):
    given = np.load(path)
    model = {
        "H": given["ground"],
        "threats": np.insert(given["threats"], 2, 0, axis=1),
        "start": given["start"][:, None],
        "end": given["end"][:, None],
        "n": given["x"].shape[1] // 3,
    }
    model |= {"xmin": 1, "ymin": 1, "xmax": 900, "ymax": 900, "zmin": 100, "zmax": 200}
    terrain = Terrain(model | {"drone_size": 1, "danger_dist": 10, "J_pen": 1e4}, 0)
    return [*terrain.func(given["x"]), *terrain.lb, *terrain.ub]


if __name__ == "__main__":
    print(json.dumps([costs(path) for path in sys.argv[1:]]))
