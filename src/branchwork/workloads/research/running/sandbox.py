"""Where the model's code runs: without a network, and seeing only what it is given and its interpreter."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir
from typing import Literal

from branchwork.config.settings import Settings
from branchwork.errors import StopRun
from branchwork.runtime.machine import available_cpus
from branchwork.runtime.processes import OWN_PYTHON
from branchwork.workloads.command import Command
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project
from branchwork.workloads.research.running.limits import memory_limit

Kind = Literal["bubblewrap", "docker", "none"]

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "nix/store", "sys/devices/system/cpu")
_CONFIGURATION = (
    "ld.so.*",
    "alternatives",
    "localtime",
    "fonts",
    "passwd",
    "group",
    "R",
    "java*",
    "python3*",
)
_ISOLATED = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_WHERE_PYTHON_IS = (
    "import json, sys; print(json.dumps([sys.executable, sys.prefix, sys.base_prefix, *sys.path]))"
)
_UNTIL_THE_CLIENT_GOES = 'exec 3<&0; "$@" </dev/null 2>&1 3<&- & job=$!; (cat <&3; kill -9 -1) & wait $job'
"""A container outlives a `docker run` that is killed, but its standard input closes.

Errors join the output within the container, since Docker keeps no order between its two streams.
"""
_KEEPS_INPUT_OPEN = ("sh", "-c", 'mkfifo "$0" && exec "$@" 0<>"$0"')
_LIMITS_FILE_SIZE = ("/bin/sh", "-c", 'ulimit -c 0; ulimit -f "$0" 2>/dev/null; exec "$@"')
"""In blocks of 512 bytes. A lower limit of the machine's stays."""


@dataclass(frozen=True)
class Access:
    """What one run may touch. Every path is the same inside the sandbox as outside."""

    code: Path
    readable: Sequence[Path]
    writable: Sequence[Path]
    temporary: Path
    """An empty folder on disk, behind /tmp and /dev/shm, so that files there cannot fill the memory."""
    variables: Mapping[str, str]
    gpus: bool
    cores: int = 1
    largest_file: int | None = None
    """Bytes. The system refuses to write beyond that."""


class Sandbox:
    def __init__(self, options: ResearchOptions, project: Project, run: Sequence[str]) -> None:
        """Raises StopRun if the campaign file's `sandbox` cannot be had on this machine."""
        self._options, self._project = options, project
        self._image = options.sandbox_image or Settings.load().image
        self.kind = self._choose()
        self._mounts = [(project.folder / Path(path).expanduser()).resolve() for path in options.mounts]
        if missing := [path for path in self._mounts if not path.exists()]:
            raise StopRun(f"workload.mounts: there is no {missing[0]}")
        self._run, self._libraries = (list(run), []) if self.kind == "docker" else self._interpreter(run)

    def command(self, arguments: Sequence[str], access: Access) -> tuple[list[str], Mapping[str, str]]:
        """What to start in order to run `run` with these arguments, and with which variables."""
        home = str(access.temporary) if self.kind == "none" else "/tmp"
        variables = {"HOME": home, "TMPDIR": home, "LANG": "C.UTF-8", "USER": "candidate"}
        variables |= {"JOBLIB_TEMP_FOLDER": home, **access.variables}
        variables |= {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        if self.kind == "docker":
            passed = [
                f"--env={name}" if name in access.variables else f"--env={name}={value}"
                for name, value in variables.items()
            ]
            return self._docker(arguments, access, passed), {**os.environ, **access.variables}
        own = access.variables.get("PYTHONPATH", "").split(os.pathsep)
        paths = [path for path in own if path and Path(path) not in self._libraries]
        # A package that is installed from the campaign's folder must be the edited one.
        paths += [str(self._edited(path, access.code)) for path in self._libraries]
        variables |= {"PATH": os.environ.get("PATH", os.defpath)}
        variables |= {"PYTHONPATH": os.pathsep.join(paths)} if paths else {}
        wrapper = self._bubblewrap(access) if self.kind == "bubblewrap" else []
        if access.largest_file:
            wrapper = [*_LIMITS_FILE_SIZE, str(access.largest_file // 512), *wrapper]
        return [*wrapper, *self._run, *arguments], variables

    def _choose(self) -> Kind:
        asked = self._options.sandbox
        if asked == "none":
            return asked
        probes: dict[Kind, list[str]] = {
            "bubblewrap": ["bwrap", *_ISOLATED, "--ro-bind", "/", "/", "--proc", "/proc", "true"],
            "docker": ["docker", "image", "inspect", self._image],
        }
        only = "docker" if asked == "auto" and self._options.sandbox_image else asked
        faults = []
        for kind, probe in probes.items():
            if only in ("auto", kind):
                if (fault := _fault_of(probe)) is None:
                    return kind
                faults.append(f"{kind}: {fault}")
        raise StopRun(
            f"the model's code needs a sandbox, and there is none here ({'; '.join(faults)}). Install "
            "bubblewrap or Docker, or write `sandbox: none` to let that code run with your own rights"
        )

    def _interpreter(self, run: Sequence[str]) -> tuple[list[str], list[Path]]:
        """`run` with its program found, and for Python the folders from which it imports."""
        program, *rest = Command(run=tuple(run)).arguments()
        found = shutil.which(program if os.sep not in program else str(self._project.folder / program))
        if found is None:
            raise StopRun(f"workload.run: cannot find the program {program!r}")
        if not is_python(found):
            if not Path(found).is_relative_to(self._project.folder):
                self._mounts.append(Path(found))
            return [program, *rest], []
        asked = subprocess.run([found, "-c", _WHERE_PYTHON_IS], cwd=self._project.folder, capture_output=True)
        if asked.returncode:
            raise StopRun(
                f"workload.run: {found} does not start: {asked.stderr.decode(errors='replace')[-300:]}"
            )
        executable, prefix, base, *paths = json.loads(asked.stdout.splitlines()[-1])
        prefixes = [Path(prefix), Path(base), Path(executable).resolve().parents[1]]
        added = [
            Path(path) for path in paths if path and not any(Path(path).is_relative_to(p) for p in prefixes)
        ]
        inside = [path for path in added if path.is_relative_to(self._project.folder)]
        self._mounts += [
            path
            for path in (*prefixes, *added)
            if path not in inside and not Path.home().is_relative_to(path)
        ]
        return [executable, *rest], added

    def _edited(self, path: Path, code: Path) -> Path:
        folder = self._project.folder
        return code / path.relative_to(folder) if path.is_relative_to(folder) else path

    def _bubblewrap(self, access: Access) -> list[str]:
        system = [Path("/", name) for name in _SYSTEM]
        system += [path for name in _CONFIGURATION for path in Path("/etc").glob(name)]
        mounts = [path for path in dict.fromkeys((*system, *self._mounts)) if path.exists()]
        steps: list[tuple[Path, list[str | Path]]] = [(path, ["--ro-bind", path, path]) for path in mounts]
        for path, is_folder in self._covers(mounts).items():
            steps.append((path, ["--tmpfs", path] if is_folder else ["--ro-bind", os.devnull, path]))
        steps += [(path, ["--ro-bind", path, path]) for path in access.readable]
        steps += [(path, ["--bind", path, path]) for path in (access.code, *access.writable)]
        words: list[str | Path] = ["bwrap", *_ISOLATED, "--proc", "/proc", "--dev", "/dev"]
        words += ["--bind", access.temporary, "/tmp", "--bind", access.temporary, "/dev/shm"]
        for device in Path("/dev").glob("nvidia*") if access.gpus else ():
            words += ["--dev-bind", device, device]
        for _, step in sorted(steps, key=lambda step: len(step[0].parts)):  # a folder before what is in it
            words += step
        for path in (Path("/"), Path("/dev"), *(path for path, step in steps if step[0] == "--tmpfs")):
            words += ["--remount-ro", path]
        return [*map(str, words), "--chdir", str(access.code), "--"]

    def _covers(self, mounts: Sequence[Path]) -> dict[Path, bool]:
        """The places at which these mounts would show something private, and whether each is a folder."""
        project = self._project  # the temporary folder holds other stages' items
        secrets = [
            path
            for path in (
                *project.private,
                *project.private_matches,
                project.folder,
                Path.home(),
                Path(gettempdir()),
            )
            if path.exists()
        ]
        covers = {
            mount / secret.relative_to(real): secret.is_dir()
            for mount in mounts
            for secret in secrets
            if secret.is_relative_to(real := mount.resolve()) and secret != Path("/")
        }
        return {
            path: kind for path, kind in covers.items() if not any(above in covers for above in path.parents)
        }

    def _docker(self, arguments: Sequence[str], access: Access, variables: list[str]) -> list[str]:
        program, *rest = self._run
        limit = memory_limit(self._options)
        words = ["docker", "run", "--rm", "--interactive", "--pull=never", "--network=none", "--read-only"]
        words += ["--cap-drop=ALL", "--security-opt=no-new-privileges", "--pids-limit=4096"]
        words += [f"--user={os.getuid()}:{os.getgid()}", f"--memory={limit}", f"--memory-swap={limit}"]
        words += [f"--workdir={access.code}", "--entrypoint=sh", "--log-driver=none", *variables]
        words += [f"--cpus={min(access.cores, available_cpus())}", "--ulimit=core=0"]
        words += [f"--ulimit=fsize={access.largest_file}"] if access.largest_file else []
        if access.gpus:
            devices = access.variables.get("CUDA_VISIBLE_DEVICES", "0")
            renumbered = ",".join(map(str, range(devices.count(",") + 1)))
            words += [f'--gpus="device={devices}"', f"--env=CUDA_VISIBLE_DEVICES={renumbered}"]
        covers = self._covers(self._mounts)
        mounts = [path for path in dict.fromkeys(self._mounts) if path not in covers]
        words += [f"--volume={access.temporary}:{place}" for place in ("/tmp", "/dev/shm")]
        words += [f"--volume={path}:{path}:ro" for path in (*mounts, *access.readable)]
        words += [f"--volume={path}:{path}" for path in (access.code, *access.writable)]
        for path, is_folder in covers.items():
            words += [f"--tmpfs={path}:ro" if is_folder else f"--volume={os.devnull}:{path}:ro"]
        words += [self._image, "-c", _UNTIL_THE_CLIENT_GOES, "sh"]
        words += ["python3" if program == OWN_PYTHON else program, *rest, *arguments]
        return [*_KEEPS_INPUT_OPEN, str(access.temporary.with_name("input")), *words]


def is_python(program: str) -> bool:
    return program == OWN_PYTHON or bool(re.fullmatch(r"(python|pypy)[\d.]*", Path(program).name))


def _fault_of(probe: Sequence[str]) -> str | None:
    if not shutil.which(probe[0]):
        return "not installed"
    done = subprocess.run(probe, capture_output=True, text=True, errors="replace")
    return (done.stderr.strip().splitlines() or ["it failed"])[-1][:200] if done.returncode else None
