"""What a run has read, as the store keeps it."""

from branchwork.config.base import Stored


class Reads(Stored):
    """A fingerprint of each thing that one run has read or loaded."""

    files: dict[str, str] = {}
    """By path: relative within the campaign's folder, and absolute outside it."""
    libraries: dict[str, str] = {}
    """Installed packages, by the name under which they are imported."""
    library_folders: tuple[str, ...] = ()
    """Where those are installed, in the order in which Python looked."""
    outputs: tuple[str, ...] = ()
    """Files that it read and also wrote, such as a cache or a shared log. They are no part of any version."""
