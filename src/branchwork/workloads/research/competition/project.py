"""The campaign's folder in a competition, where it may be any folder in which the command was typed."""

from collections.abc import Iterable
from pathlib import Path

from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project


class CompetitionProject(Project):
    """The download is private, and other files are read only if the user has named some."""

    def __init__(self, options: ResearchOptions, folder: Path, private: Iterable[str | Path]) -> None:
        assert options.competition is not None
        download = (folder / Path(options.competition.folder).expanduser()).resolve()
        super().__init__(options, folder, [*private, *{download} - {folder.resolve()}])

    @property
    def files(self) -> list[str]:
        return super().files if self.options.edit or self.options.show else []
