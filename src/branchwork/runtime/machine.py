"""What this machine, or this container, has to offer."""

import os
import socket
from collections.abc import Mapping
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # cgroup v2, v1
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


def available_cpus() -> int:
    """The cores that this process may use: in a container, its quota and not the host's count."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        if all((_CGROUP / name).exists() for name in names):
            quota, period = " ".join((_CGROUP / name).read_text() for name in names).split()
            if quota.isdigit():
                return max(1, min(cores, int(quota) // int(period)))
    return cores


def thread_limits(cpus: float) -> dict[str, str]:
    """Variables that size numerical libraries to a reservation, so that parallel stages do not fight."""
    return dict.fromkeys(_THREAD_VARIABLES, str(max(1, int(cpus))))


def process_space() -> str:
    """Equal for two processes only if they can see each other's ids; a host name alone is not enough."""
    namespace, boot = Path("/proc/self/ns/pid"), Path("/proc/sys/kernel/random/boot_id")
    if not namespace.exists():
        return socket.gethostname()
    return f"{socket.gethostname()} {boot.read_text().strip()} {namespace.stat().st_ino}"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def has_gpu() -> bool:
    """Whether a GPU driver is loaded: NVIDIA's, AMD's or WSL's. Far quicker than asking torch or Ray."""
    return any(Path("/dev", device).exists() for device in ("nvidiactl", "kfd", "dxg"))


def gpu_devices(variables: Mapping[str, str]) -> list[str]:
    """The GPUs that a process with these variables may use, as `CUDA_VISIBLE_DEVICES` names them."""
    if (visible := variables.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [device.strip() for device in visible.split(",") if device.strip() not in ("", "-1")]
    return [str(number) for number in range(len(list(Path("/dev").glob("nvidia[0-9]*"))) or has_gpu())]
