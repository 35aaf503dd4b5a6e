"""The facts about a machine. None means unknown: nothing here is ever a guess."""

import msgspec

FORMAT = 2  # format 1 lacks offline_cores
SYSTEM_CUDNN_HOME = "/usr"


class Compiler(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One GCC, with its programs as paths on the target."""

    version: str
    cc: str
    cxx: str

    @property
    def major(self) -> int:
        return int(self.version.split(".")[0])


class Toolkit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One CUDA toolkit. `version` is major.minor; `newest_gcc` is the newest GCC major that its nvcc takes."""

    version: str
    home: str
    has_nvcc: bool = True
    newest_gcc: int | None = None


class Target(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Probed, read from a root, loaded from a file or named: later steps cannot tell which."""

    format: int = FORMAT
    name: str  # safe as a folder name: "orin-jp6.2", "linux-x86_64"
    arch: str | None = None  # as `uname -m` prints it
    os: str | None = None  # "ubuntu 22.04"
    board: str | None = None
    soc: str | None = None
    sm: int | None = None
    l4t: str | None = None
    jetpack: str | None = None
    container: bool = False
    cuda: str | None = None  # major.minor of the default toolkit
    toolkits: tuple[Toolkit, ...] = ()  # the default first
    cudnn: str | None = None
    cudnn_headers: bool | None = None
    glibc: str | None = None
    glibcxx: str | None = None  # the newest GLIBCXX_ symbol version, such as "3.4.30"
    compilers: tuple[Compiler, ...] = ()  # the default first
    python: str | None = None  # major.minor
    python_headers: bool | None = None
    packages: dict[str, str] = {}  # the ORT, genai and NumPy distributions installed, with their versions
    cores: int | None = None  # usable ones: power mode, affinity and cgroup limits count
    offline_cores: int | None = None  # present but switched off, as by a low power mode
    memory_mb: int | None = None  # MiB, as all sizes here
    free_memory_mb: int | None = None
    swap_mb: int | None = None
    free_disk_mb: int | None = None
    power_mode: str | None = None
    ccache: str | None = None  # its version

    @property
    def has_gpu(self) -> bool:
        """A Jetson has one even where a container hides it."""
        return bool(self.sm or self.l4t)
