"""`doctor`: a machine, and what it lacks."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edgebuild import events
from edgebuild.cli.command import Outcome, command
from edgebuild.cli.flags import TargetFlags, flag
from edgebuild.options import HostOptions, require_alone

if TYPE_CHECKING:
    from edgebuild.targets.target import Target


@dataclass(frozen=True, kw_only=True)
class DoctorFlags(HostOptions, TargetFlags):
    host: str | None = flag("Describe this device over SSH instead of this machine.", None)
    root: Path | None = flag("Describe a mounted or copied root instead of this machine.", None)
    save: Path | None = flag("Write a target file for --target. It holds nothing that identifies you.", None)

    def __post_init__(self) -> None:
        require_alone(self, "host", ("root", "target"))


@command
def doctor(flags: DoctorFlags) -> Outcome:
    """Describe a machine, and give the command for each thing that it lacks."""
    from edgebuild.targets.file import save_target
    from edgebuild.workflow.doctor import examine, examine_device

    if flags.host:
        target, findings = examine_device(flags.host, flags.python or "python3", flags.ssh_config)
    else:
        target, findings = examine(flags.cache, python=flags.python, root=flags.root, target=flags.target)
    events.publish("target", target)
    if flags.save:
        save_target(flags.save, target)
    return Outcome(f"Saved to {flags.save}." if flags.save else "", _rows(target), findings)


def _rows(target: "Target") -> list[tuple[str, str]]:
    from edgebuild.targets.distributions import GENAI_DISTRIBUTIONS, ORT_DISTRIBUTIONS

    def packages(names: Iterable[str]) -> str:
        return _listed(f"{name} {target.packages[name]}" for name in names if name in target.packages)

    headers = {True: "with", False: "without", None: "perhaps with"}[target.python_headers]
    toolkits = (f"{kit.version} at {kit.home}{'' if kit.has_nvcc else ' (no nvcc)'}" for kit in target.toolkits)
    facts = {
        "target": target.name + " (in a container)" * target.container,
        "board": target.board,
        "SM": target.sm,
        "JetPack": target.l4t and f"{target.jetpack or 'unknown'} (L4T {target.l4t})",
        "system": f"{target.os or 'unknown'}, {target.arch or 'unknown architecture'}",
        "CUDA": _listed(toolkits),
        "cuDNN": target.cudnn or "none found",
        "compilers": _listed(f"GCC {gcc.version}" for gcc in target.compilers),
        "glibc": target.glibc,
        "Python": target.python and f"{target.python}, {headers} headers",
        "ONNX Runtime": packages(ORT_DISTRIBUTIONS),
        "genai": packages(GENAI_DISTRIBUTIONS),
        "NumPy": packages(["numpy"]),
        "cores": target.cores,
        "memory": target.memory_mb and f"{_size(target.memory_mb)}, of which free: {_size(target.free_memory_mb)}",
        "swap": _size(target.swap_mb),
        "free disk": _size(target.free_disk_mb),
        "power mode": target.power_mode,
        "ccache": target.ccache or "none found",
    }
    return [(name, str(value or "unknown")) for name, value in facts.items()]


def _listed(items: Iterable[str]) -> str:
    return ", ".join(items) or "none found"


def _size(megabytes: int | None) -> str:
    from edgebuild.system.files import human_size

    return "unknown" if megabytes is None else human_size(megabytes * 2**20)
