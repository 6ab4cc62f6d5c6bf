import bz2
import gzip
import io
import lzma
import zipfile

import pyarrow as pa
import pytest

from branchwork.data import read_split_dir
from branchwork.errors import UserError


def zipped(content):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("items.jsonl", content)
    return archive.getvalue()


COMPRESS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "ZST": lambda content: b"".join(
        pa.compress(half, "zstd", asbytes=True) for half in (content[:50], content[50:])
    ),
    "zip": zipped,
}


@pytest.mark.parametrize("suffix", COMPRESS)
def test_a_compressed_file_is_read_whole_or_refused(suffix, items, save, read):
    content = COMPRESS[suffix](save("items.jsonl", items).read_bytes())
    assert read(save(f"whole.jsonl.{suffix}", content)) == items
    with pytest.raises(UserError, match=r"cannot decompress .*cut\.jsonl"):
        read(save(f"cut.jsonl.{suffix}", content[:-9]))


def test_compressed_files_name_their_splits(save):
    for name in ("train", "dev", "test"):
        file = save(f"data/{name}.csv.gz", gzip.compress(f"q\n{name}\n".encode()))
    assert read_split_dir(file.parent).val == [{"q": "dev"}]


def test_a_shard_beside_its_compressed_copy_is_not_read_twice(items, save, read):
    plain = save("shards/a.jsonl", items)
    save("shards/a.jsonl.gz", gzip.compress(plain.read_bytes()))
    with pytest.raises(UserError, match=r"holds a\.jsonl twice"):
        read(plain.parent)
