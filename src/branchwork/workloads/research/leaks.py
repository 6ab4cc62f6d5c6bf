"""Ways in which files could give a candidate the answers, and which files to keep from it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from logging import getLogger
from pathlib import Path
from typing import Any

from branchwork.config.data import Data
from branchwork.data.item_files import ItemFiles
from branchwork.data.sources import find_files
from branchwork.errors import UserError
from branchwork.ledger.view import CampaignView
from branchwork.workloads.plan import SplitItems
from branchwork.workloads.research.data_copies import Copies
from branchwork.workloads.research.project import Project

_FILE_NAME = re.compile(r"[^\n]+\.[A-Za-z][A-Za-z0-9]{1,4}")
_WORD = re.compile(r"\d+|[^\W_]+")
_LONGEST_PATH = 1024
_FEWEST_ALIKE = 3
"""Fewer files than this may be named like items by chance."""


def only(items: Iterable[Any], fields: Sequence[str], *, among: bool = True) -> list[Any]:
    """The items with only those fields, or with only the others."""
    if not fields:
        return [] if among else list(items)
    return [{k: v for k, v in item.items() if (k in fields) == among} for item in items]


def private_files(
    project: Project, data: Data | None, splits: Sequence[SplitItems], known: Sequence[Path]
) -> set[Path]:
    """What no working folder, mount or prompt may show, beside the `known` paths of the data and the store.

    Those are the files of each split's items, and copies of the data. A path in the project is relative.

    Raises:
        UserError: The files that a split must be given hold another split's answers.
    """
    if data is None:
        return set()
    options, tables = project.options, _data_files(data, project.folder)
    roots = {split.name: _root(split, data, project.folder) for split in splits}
    named = {split.name: _named(roots[split.name], split.items) for split in splits}
    answers = {split.name: _named(roots[split.name], only(split.items, options.hidden)) for split in splits}
    held_out = [item for split in splits if split.name != "train" for item in split.items]

    real = {file.resolve() for files in named.values() for file in files}
    found = {_outermost(file, roots[name], project) for name, files in named.items() for file in files}
    found -= project.essential.difference(*answers.values())
    found |= {file for file in real if found.isdisjoint((file, *file.parents))} - project.essential
    for mount in ((project.folder / Path(path).expanduser()).resolve() for path in options.mounts):
        if not found.isdisjoint(mount.parents) and any(file.is_relative_to(mount) for file in real):
            found.add(mount)
    # The judge starts in the campaign's folder, so it may be given paths from there, or absolute ones.
    values = {value for item in only(held_out, options.hidden) for value in _short_texts(item.values())}
    found |= {project.folder / value for value in values if os.path.isfile(project.folder / value)}  # noqa: PTH113

    rest = Project(options, project.folder, (*known, *found, *tables))
    names = {table.name for table in tables}
    names |= {file.relative_to(roots[name]).as_posix() for name, files in answers.items() for file in files}
    copies = Copies(tables, names, held_out, options.hidden)
    beside = {file for folder in {table.parent for table in tables} for file in folder.iterdir()} - tables
    files = {*filter(Path.is_file, beside), *(project.folder / name for name in rest.files)}
    copied = set(filter(copies.is_one, files))
    _warn("a copy of the data", copied)
    alike = _named_like_items(rest, splits, roots["train"]) - copied
    _warn("possible answers, named after items (to make a file an input, give its path in a field)", alike)

    withheld = {file for files in named.values() for file in files if project.is_for_the_judge(file)} | tables
    _refuse_shared_answers(splits, roots, options.hidden, copied, withheld)
    folder = project.folder
    return {
        path.relative_to(folder) if path.is_relative_to(folder) else path for path in found | copied | alike
    }


def files_to_give(
    project: Project, view: CampaignView, folder: Path, items: Sequence[Any], hidden: Sequence[str] = ()
) -> set[str]:
    """The files in `folder` that items name, but for answers, private files, the data's and the store's."""
    files, visible = ItemFiles(str(folder)), only(items, hidden, among=False)
    if not (named := files.named_by(visible)):
        return named
    barred = _data_files(view.history.campaign.data, project.folder)
    barred |= {Path(view.url).resolve()} - {folder.resolve(), *folder.resolve().parents}
    answers = {(folder / name).resolve() for name in files.named_by(only(items, hidden))}
    direct = {text.removeprefix("./") for text in _short_texts(visible)} if answers else set()

    def may_be_read(name: str) -> bool:
        real = (folder / name).resolve()
        if real in answers and name not in direct:  # it lies in a folder that a visible field names
            return False
        return barred.isdisjoint((real, *real.parents)) and not project.is_for_the_judge(folder / name)

    return set(filter(may_be_read, named))


def refuse_labels_in_paths(items: Sequence[dict[str, Any]], hidden: Sequence[str]) -> None:
    """Raises a UserError if every item's file is named after a hidden value, as in `cat/1.png`."""
    for field in hidden:
        labelled = [item for item in items if item.get(field) not in (None, "")]
        if len({str(item[field]) for item in labelled}) < 2:
            continue
        for other, example in labelled[0].items():
            if other not in hidden and all(_spells(item.get(other), item[field]) for item in labelled):
                raise UserError(
                    f"workload.hidden: a candidate could read {field!r} from the path in {other!r}, such as "
                    f"{example}; give the files and their folders names that do not tell it"
                )


def _spells(path: Any, label: Any) -> bool:
    if not isinstance(path, str) or not _FILE_NAME.fullmatch(path):
        return False
    return bool(re.search(rf"(?<![^\W_]){re.escape(str(label))}(?![^\W_])", path, re.IGNORECASE))


def _data_files(data: Data | None, folder: Path) -> set[Path]:
    """The files on this machine that hold the items."""
    with suppress(UserError):  # a copy of the campaign's folder lacks them
        if data and not (source := str(data.path or data.split_dir)).startswith("s3://"):
            return {Path(file.location).resolve() for file in find_files(folder / Path(source).expanduser())}
    return set()


def _short_texts(values: Iterable[Any]) -> Iterator[str]:
    """Each text or whole number, at any depth, that is short enough to be a path."""
    for value in values:
        if isinstance(value, dict | list):
            yield from _short_texts(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str | int) and 0 < len(str(value)) <= _LONGEST_PATH:
            yield str(value)


def _root(split: SplitItems, data: Data, folder: Path) -> Path:
    """The folder against which the split's paths resolve. Splits that come from the store do not say."""
    if isinstance(root := split.find_file("."), Path):
        return root.resolve()
    place = folder / Path(str(data.data_dir or data.split_dir or data.path)).expanduser()
    return (place if data.data_dir or place.is_dir() else place.parent).resolve()


def _named(root: Path, items: Iterable[Any]) -> set[Path]:
    return {root / name for name in ItemFiles(str(root)).named_by(items)}


def _outermost(file: Path, root: Path, project: Project) -> Path:
    """The largest folder around an item's file that holds no code, since its other files may be answers."""
    around = file.parents[: len(file.parts) - len(root.parts) - 1]
    return next((folder for folder in reversed(around) if folder not in project.essential), file)


def _named_like_items(project: Project, splits: Sequence[SplitItems], root: Path) -> set[Path]:
    """Files and folders that a judge would find by an item's id, as `answers/7.txt`, or beside its `7.in`."""
    series: dict[tuple[Path, str, str], dict[str, Path]] = defaultdict(dict)
    for path in {project.folder / name for name in (*project.files, *project.folders)} - project.essential:
        for key, before, after in _keys(path.name):
            series[path.parent, before, after][key] = path
    long = [members for members in series.values() if len(members) >= _FEWEST_ALIKE]
    if not long or not project.options.judge:
        return set()
    hidden = project.options.hidden
    columns: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for split in splits:
        for item in split.items:
            for field, value in item.items() if isinstance(item, dict) else [("", item)]:
                texts = _short_texts([value])  # a label may be a number that some file has too
                columns[field][split.name] += (
                    filter(_FILE_NAME.fullmatch, texts) if field in hidden else texts
                )
    found, with_files = {}, set()
    for field, by_split in columns.items():
        keys = {
            name: {key for text in texts for part in text.split("/") for key, _, _ in _keys(part)}
            for name, texts in by_split.items()
            if not any(re.search(r"\s\S+\s", text) for text in texts[:_FEWEST_ALIKE])  # prose is no name
        }
        found[field] = {
            members[key]
            for members in long
            if any(
                len(each & members.keys()) >= max(_FEWEST_ALIKE, len(by_split[name]) / 2)
                for name, each in keys.items()
            )
            for each in keys.values()
            for key in each & members.keys()
        }
        if _named(root, by_split["train"]):
            with_files.add(field)
    has_labels = any(
        field not in with_files
        and not found.get(field)
        and len({str(item.get(field)) for split in splits for item in split.items}) > 1
        for field in hidden
    )
    # Where the items hold their own answers, a file that is found by an id is an input.
    return {
        path
        for field, paths in found.items()
        if not has_labels or field in hidden or field in with_files
        for path in paths
    }


def _keys(name: str) -> Iterator[tuple[str, str, str]]:
    """Each part of a name that could be an item's id, with the text before and after it."""
    stem = name.partition(".")[0]
    yield stem, "", name[len(stem) :]
    for word in (*_WORD.finditer(stem), *re.finditer(r"\d+", stem)):
        yield word[0].lstrip("0") or "0", name[: word.start()], name[word.end() :]


def _refuse_shared_answers(
    splits: Sequence[SplitItems],
    roots: dict[str, Path],
    hidden: Sequence[str],
    copies: set[Path],
    withheld: set[Path],
) -> None:
    """`withheld` are the files that no stage is given, even if its items name them."""

    def files(split: SplitItems, items: Iterable[Any]) -> set[Path]:
        return {file.resolve() for file in _named(roots[split.name], items) - withheld} - withheld

    remedy = "list it under workload.private, so that only the judge reads it"
    for number, split in enumerate(splits):
        given = files(split, only(split.items, hidden, among=False))
        for field in hidden if split.name == "train" else ():
            # Items may share an answer, as a class does. But one file for them all is a table of answers.
            if len({str(item.get(field)) for item in split.items}) == 1 and len(split.items) > 1:
                given |= files(split, only(split.items, [field]))
        if copy := min(given & copies, default=None):
            raise UserError(f"data: {split.name} items name {copy}, which is a copy of the data; {remedy}")
        for later in splits[number + 1 :] if given else ():
            if shared := min(given & files(later, only(later.items, hidden)), default=None):
                raise UserError(
                    f"workload.hidden: {split.name} items name {shared} or its folder, and it is an answer "
                    f"of the {later.name} split; {remedy}, or keep such items together with data.group"
                )


def _warn(reason: str, files: set[Path]) -> None:
    if files:
        more = f" and {len(files) - 1:,} more" * (len(files) > 1)
        getLogger(__name__).warning("kept from the model and its code as %s: %s%s", reason, min(files), more)
