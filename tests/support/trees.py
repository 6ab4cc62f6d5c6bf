"""Random folders, and a description of a folder that does not rely on the code under test."""

import os
import random
import stat

NAMES = [
    *(
        "9.pt",
        "10.pt",
        "model",
        "Model",
        "with space",
        " ",
        "...",
        ".hidden",
        "a\\b",
        "100%",
        "%41",
        "a+b&c?#",
    ),
    *("new\nline", "tab\t", "é", "e\u0301", "模型", "caf\udce9", "\udcff\udcfe", "-rf", "x" * 255, "é" * 127),
    ".branchwork-draft-1",
]


def make_random_tree(folder, seed):
    rng, folders, made = random.Random(seed), [folder], []
    folder.mkdir(parents=True, exist_ok=True)
    for _ in range(rng.randint(0, 14)):
        path = rng.choice(folders[:4]) / rng.choice(NAMES)
        if os.path.lexists(path):
            continue
        made.append(path)
        if (kind := rng.random()) < 0.5:
            path.write_bytes(rng.choice([b"", b"same", rng.randbytes(rng.randint(1, 3000))]))
            path.chmod(rng.choice([0o644, 0o755, 0o600, 0o444, 0o750]))
        elif kind < 0.75:
            path.mkdir(rng.choice([0o755, 0o700]))
            folders.append(path)
        else:
            path.symlink_to(
                rng.choice([".", "..", "nowhere", "/absent/outside", path.name, *NAMES[:8], NAMES[17]])
            )
    for path in made:
        time = rng.choice([0, rng.randrange(2 * 10**18)])
        os.utime(path, ns=(time, time), follow_symlinks=False)


def describe(folder):
    found = {}
    for top, folders, files in os.walk(folder):
        for path in (folder / top / name for name in folders + files):
            status = path.lstat()
            content = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
            found[str(path.relative_to(folder))] = (
                stat.filemode(status.st_mode),
                status.st_mtime_ns,
                content,
            )
    return found
