"""Finding the description and the tables among a competition's files."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath

from branchwork.data.compression import uncompressed_path
from branchwork.data.formats import READERS
from branchwork.data.sources import files_below
from branchwork.errors import UserError
from branchwork.workloads.research.competition.descriptions import is_description
from branchwork.workloads.research.competition.names import (
    LABEL_WORDS,
    is_archive,
    is_table,
    listed,
    side,
    squeezed,
    stem,
    words,
)
from branchwork.workloads.research.competition.options import CompetitionOptions

_HIDDEN = re.compile(r"(^|/)(\.|__MACOSX|__pycache__|~\$|Thumbs\.db$|desktop\.ini$)")
_NOT_DOWNLOADED = re.compile(r"(.+/)(campaigns/[^/]+/ledger/.*|ledger\.parquet|pyvenv\.cfg|conda-meta/.*)")
"""A file which shows that a subfolder is a store, an export or a Python environment."""
_USUAL_NAME = r"x?{}(ing)?(data|set|dataset|features|values|x)?"
_MOST_TABLES = 100
"""A folder with more tables than this has one for each row."""


class Listing:
    """The visible files of a competition, as paths within `folder`."""

    def __init__(self, options: CompetitionOptions, base: Path, private: Iterable[Path]) -> None:
        self._options, self._given = options, base / Path(options.folder).expanduser()
        if not self._given.is_dir():
            cause = "is a file; unpack it and name its folder" if self._given.exists() else "does not exist"
            raise UserError(f"the competition's folder {self._given} {cause}")
        # MLE-bench keeps the answers in private/, beside public/.
        published = (self._given / "prepared/public", self._given / "public")
        is_split = (path for path in published if path.is_dir() and path.with_name("private").is_dir())
        self.folder = next(is_split, self._given)
        paths = sorted(map(str, files_below(self.folder)))
        hidden = (
            *(f"{os.path.relpath(path.resolve(), self.folder.resolve())}/" for path in private),
            *{match[1] for path in paths if (match := _NOT_DOWNLOADED.fullmatch(path))},
        )
        self.files = [path for path in paths if not (_HIDDEN.search(path) or f"{path}/".startswith(hidden))]
        self.descriptions: list[Path] = []
        self._enter_wrapping_folders()
        pages = [path for path in self.files if re.fullmatch(r"[^/]*\.(md|html?)", path)]
        if not self.descriptions and len(pages) == 1:
            self.descriptions.append(self.folder / pages[0])
            self.files.remove(pages[0])
        by_folder: dict[str, list[str]] = {}
        for path in filter(is_table, self.files):
            by_folder.setdefault(path.rpartition("/")[0], []).append(path)
        self.tables = [path for paths in by_folder.values() if len(paths) <= _MOST_TABLES for path in paths]

    def _enter_wrapping_folders(self) -> None:
        while True:
            self.descriptions += [self.folder / path for path in self.files if is_description(path)]
            self.files = [path for path in self.files if not is_description(path)]
            inner = [path for path in self.files if "/" in path or not is_archive(path)]
            if len({path.partition("/")[0] for path in inner}) != 1 or "/" not in inner[0]:
                return
            self.folder /= inner[0].partition("/")[0]
            self.files = [path.partition("/")[2] for path in inner]

    def sample(self) -> str:
        """Raises UserError if there is none, or if there are several."""
        found = self._choose(
            "sample",
            lambda name: bool(re.fullmatch("samplesubmissions?", squeezed(name))),
            lambda name: bool(
                re.search("(sample|example).*sub|submi.*(sample|example|format)", name.lower())
            ),
            lambda name: "submission" in name.lower() or name.lower() == "sample",
        )
        if found is None:
            raise self.missing("sample submission, such as sample_submission.csv", "sample")
        return found

    def rows(self, key: str) -> str | None:
        """The table for `key`, which is `train` or `test`. Raises UserError if there are several."""
        return self._choose(
            key,
            lambda name: name.lower() == key,
            lambda name: bool(re.fullmatch(_USUAL_NAME.format(key), squeezed(name))),
            lambda name: side(name) == key and {*LABEL_WORDS, "submission"}.isdisjoint(words(name)),
        )

    def labels(self) -> list[str]:
        """The tables whose names say that they hold the training rows' labels."""
        if self._options.labels is not None:
            return [self._named("labels", self._options.labels)]
        return self._matching(lambda name: side(name) != "test" and not LABEL_WORDS.isdisjoint(words(name)))

    def missing(self, what: str, key: str) -> UserError:
        """The error for a table that is not there, or is still in an archive."""
        if packed := self.packed():
            return UserError(f"{self.folder} has no {what}; unpack {listed(packed)} there first")
        tables = f"its tables: {listed(self.tables)}" if self.tables else f"no file is {', '.join(READERS)}"
        return UserError(f"{self.folder} has no {what} ({tables}); add one, or name it in competition.{key}")

    def packed(self) -> list[str]:
        """The archives with no file or folder of the same name beside them."""
        archives = list(filter(is_archive, self.files))
        others = set(self.files).difference(archives) if archives else ()
        unpacked = {part.partition(".")[0] for path in others for part in path.split("/")}
        return [path for path in archives if PurePosixPath(path).name.partition(".")[0] not in unpacked]

    def only(self, paths: Sequence[str], key: str) -> str:
        """Raises UserError unless there is just one."""
        if len(paths) > 1:
            raise UserError(
                f"{self.folder} has several tables that could be the {key} table ({listed(paths)}); "
                f"name the right one in competition.{key}"
            )
        return paths[0]

    def _choose(self, key: str, *tests: Callable[[str], bool]) -> str | None:
        if (name := getattr(self._options, key)) is not None:
            return self._named(key, name)
        return next((self.only(paths, key) for test in tests if (paths := self._matching(test))), None)

    def _matching(self, test: Callable[[str], bool]) -> list[str]:
        """Those nearest the top, without the compressed copy of any."""
        paths = [path for path in self.tables if test(stem(path))]
        depth = min((path.count("/") for path in paths), default=0)
        plain = {path: str(uncompressed_path(PurePosixPath(path))) for path in paths}
        return [p for p in paths if p.count("/") == depth and (plain[p] == p or plain[p] not in paths)]

    def _named(self, key: str, name: str) -> str:
        path = next((top / name for top in (self._given, self.folder) if (top / name).is_file()), None)
        if path is None or not is_table(name):
            raise UserError(
                f"competition.{key}: {name} is not a table in {self._given} "
                f"(its tables: {listed(self.tables)})"
            )
        return Path(os.path.relpath(path, self.folder)).as_posix()
