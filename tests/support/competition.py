"""Small synthetic competitions. Each builder fills a folder and returns the true test labels by id."""

import csv
import random
import struct
import zlib

from branchwork.workloads.research.competition.folder import read_competition
from branchwork.workloads.research.competition.options import CompetitionOptions


def write_table(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def png(grey, side=4):
    """A square of one grey. Its pixels are `zlib.decompress(content[41:-16])`, with a 0 before each line."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes([0, *[grey] * side]) * side))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def regression(folder, rows=60, test_rows=20, seed=0):
    """Columns id, area, rooms, price. The price is 3 * area + 10 * rooms, with noise of deviation 1."""
    rng = random.Random(seed)
    houses = [(round(rng.uniform(20, 100), 1), rng.randint(1, 5)) for _ in range(rows + test_rows)]
    cases = [(area, rooms, round(3 * area + 10 * rooms + rng.gauss(0, 1), 4)) for area, rooms in houses]
    header = ["id", "area", "rooms", "price"]
    return _tables(folder, "Predict the price of each house.", header, cases, rows, {"price": 0})


def classes(folder, rows=60, test_rows=20, seed=0):
    """Columns id, x, noise, label. The label is `yes` where x > 0, and else `no`."""
    rng = random.Random(seed)
    xs = [round(rng.choice([-1, 1]) * rng.uniform(0.1, 1), 3) for _ in range(rows + test_rows)]
    cases = [(x, round(rng.random(), 3), "yes" if x > 0 else "no") for x in xs]
    header = ["id", "x", "noise", "label"]
    return _tables(folder, "Predict the label, yes or no.", header, cases, rows, {"label": "no"})


def probabilities(folder, rows=60, test_rows=20, seed=0):
    """Columns id, x, noise, species. The species is `("ash", "elm", "oak")[int(x)]`."""
    rng, species = random.Random(seed), ("ash", "elm", "oak")
    xs = [round(rng.randrange(3) + rng.uniform(0.1, 0.9), 3) for _ in range(rows + test_rows)]
    cases = [(x, round(rng.random(), 3), species[int(x)]) for x in xs]
    header, placeholders = ["id", "x", "noise", "species"], dict.fromkeys(species, 0.3333)
    return _tables(folder, "Give the probability of each species.", header, cases, rows, placeholders)


def pictures(folder, rows=40, test_rows=12, seed=0):
    """Columns id and label, beside train/ID.png and test/ID.png, with no test table.

    The label is 1 for a picture whose grey is above 128, and else 0.
    """
    rng = random.Random(seed)
    labels = {f"p{rng.getrandbits(40):010x}": rng.randrange(2) for _ in range(rows + test_rows)}
    ids = list(labels)
    for number, name in enumerate(ids):
        path = folder / ("train" if number < rows else "test") / f"{name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(rng.randrange(100) + 150 * labels[name]))
    (folder / "description.md").write_text("Say whether each picture is bright (1) or dark (0).\n")
    write_table(folder / "train.csv", ["id", "label"], [(name, labels[name]) for name in ids[:rows]])
    write_table(folder / "sample_submission.csv", ["id", "label"], [(name, 0) for name in ids[rows:]])
    return {name: str(labels[name]) for name in ids[rows:]}


def _tables(folder, description, header, cases, rows, placeholders):
    numbered = [(number, *case) for number, case in enumerate(cases, 1)]
    train, test = numbered[:rows], numbered[rows:]
    write_table(folder / "train.csv", header, train)
    write_table(folder / "test.csv", header[:-1], [row[:-1] for row in test])
    sample = [(row[0], *placeholders.values()) for row in test]
    write_table(folder / "sample_submission.csv", ["id", *placeholders], sample)
    (folder / "description.md").write_text(f"{description}\n")
    return {str(row[0]): str(row[-1]) for row in test}


def fill(folder, files):
    """Write each text or bytes of `files` at its path. In a text, `|` ends a line."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        is_text = isinstance(content, str)
        (folder / name).write_bytes(f"{content}|".replace("|", "\n").encode() if is_text else content)


def read(folder, files=None, **options):
    """The competition in `folder`, once `files` have been added to it."""
    fill(folder, files or {})
    return read_competition(CompetitionOptions(folder=folder.name, **options), folder.parent)


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
