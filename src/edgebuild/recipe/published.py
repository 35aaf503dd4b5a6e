"""Wheels that somebody else has built."""

from pathlib import Path

import msgspec

from edgebuild.recipe.format import Evidence
from edgebuild.system import documents
from edgebuild.system.versions import major, satisfies
from edgebuild.targets.distributions import ORT_DISTRIBUTIONS
from edgebuild.targets.target import Target, Toolkit


class Published(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`cuda` and `cudnn` are major versions; `sms` is empty where the wheel serves every common GPU."""

    name: str
    version: str
    arch: tuple[str, ...]
    python: str
    glibc: str
    cuda: int | None = None
    cudnn: int | None = None
    sms: tuple[int, ...] = ()
    onnxruntime: str = ""
    index: str | None = None
    evidence: Evidence = "read"

    @property
    def is_onnxruntime(self) -> bool:
        return self.name in ORT_DISTRIBUTIONS

    @property
    def requirement(self) -> str:
        return f"{self.name}=={self.version}"

    def suits(self, target: Target, toolkit: Toolkit | None, sms: tuple[int, ...]) -> bool:
        """With no toolkit, only a CPU wheel suits."""
        return (
            target.arch in self.arch
            and (target.python is None or satisfies(target.python, self.python))
            and (target.glibc is None or satisfies(target.glibc, self.glibc))
            and self.cuda == (major(toolkit.version) if toolkit else None)
            and (self.cudnn is None or target.cudnn is None or self.cudnn == major(target.cudnn))
            and (not self.sms or set(sms) <= set(self.sms))
        )


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    wheels: tuple[Published, ...]


def published_wheels() -> tuple[Published, ...]:
    return documents.load(Path(__file__).with_name("published.toml"), _Table, "table of wheels").wheels
