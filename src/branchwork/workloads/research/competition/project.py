"""The campaign's folder in a competition, where it may be any folder in which the command was typed."""

from collections.abc import Iterable
from pathlib import Path

from branchwork.workloads.research.competition.user_metric import file_of
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project


class CompetitionProject(Project):
    """The download and the metric's file are private. Other files are read only if the user names some."""

    def __init__(self, options: ResearchOptions, folder: Path, private: Iterable[str | Path]) -> None:
        assert options.competition is not None
        download = (folder / Path(options.competition.folder).expanduser()).resolve()
        metric = file_of(options.score or "", folder)
        own = {download, metric or download} - {folder.resolve()}
        super().__init__(options, folder, [*private, *own])

    @property
    def files(self) -> list[str]:
        return super().files if self.options.edit or self.options.show else []
