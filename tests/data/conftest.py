import json

import pytest

from branchwork.config.data import SplitOptions
from branchwork.data.reading import RowReader
from branchwork.data.sources import find_files


@pytest.fixture
def items():
    """Twenty items of text, with what readers get wrong: leading zeros, accents and separators."""
    return [{"id": f"{n:03}", "dish": f"Crème {n}, small", "price": f"{n}.50"} for n in range(20)]


@pytest.fixture
def save(tmp_path):
    """Write bytes, text (as it is, in UTF-8) or a list (as JSON Lines) under a scratch folder."""

    def save(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read():
    """A source's items, in their own order."""

    def read(source, **options):
        rows, _ = RowReader(SplitOptions(**options)).read(find_files(source))
        return [json.loads(row.line) for row in rows]

    return read
