"""One GCC for C++, and one as nvcc's host: the same wherever that is possible."""

from collections.abc import Sequence

from edgebuild.recipe.format import Requirement
from edgebuild.system.versions import satisfies, tightest
from edgebuild.targets.target import Compiler, Toolkit


def cxx_range(requirements: Sequence[Requirement]) -> str:
    return tightest(requirement.gcc for requirement in requirements)


def nvcc_range(requirements: Sequence[Requirement], toolkit: Toolkit) -> str:
    own_limit = f"<{toolkit.newest_gcc + 1}" if toolkit.newest_gcc else ""
    return tightest([own_limit, *(requirement.nvcc_gcc for requirement in requirements)])


def choose_compilers(
    compilers: Sequence[Compiler], requirements: Sequence[Requirement], toolkit: Toolkit | None
) -> tuple[Compiler | None, Compiler | None]:
    """The compiler for C++ and the one for nvcc. None where none suits, or where there is no nvcc."""
    for_cxx = [gcc for gcc in compilers if satisfies(gcc.version, cxx_range(requirements))]
    for_nvcc = [gcc for gcc in compilers if toolkit and satisfies(gcc.version, nvcc_range(requirements, toolkit))]
    if both := [gcc for gcc in for_cxx if gcc in for_nvcc]:
        return both[0], both[0]
    return next(iter(for_cxx), None), max(for_nvcc, key=lambda gcc: gcc.major, default=None)
