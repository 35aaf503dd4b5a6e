"""CMake code that speeds a project up from outside, with no change to its source."""

from edgebuild.recipe.format import Unity

# Ninja starts the longest chain of commands first. This many empty steps outdo any real chain.
_CHAIN_LENGTH = 12


def cmake_string(text: str) -> str:
    """A bracket argument, in which nothing is expanded."""
    equals = "="
    while f"]{equals}" in text:
        equals += "="
    return f"[{equals}[{text}]{equals}]"


def tuning_script(unity: Unity | None, start_first: str) -> str:
    """For CMAKE_PROJECT_<name>_INCLUDE. The call is deferred to the end, when the project's targets exist."""
    body = [*(_unity(unity) if unity else []), *(_start_first(start_first) if start_first else [])]
    return "\n".join(
        ["function(edgebuild_tune)", *body, "endfunction()", "cmake_language(DEFER CALL edgebuild_tune)\n"]
    )


def _unity(unity: Unity) -> list[str]:
    target = cmake_string(unity.target)
    return [
        f"  if(TARGET {target})",
        f"    set_target_properties({target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE {unity.batch})",
        f"    foreach(source IN ITEMS {' '.join(map(cmake_string, unity.exclude))})",
        '      set_source_files_properties("${CMAKE_SOURCE_DIR}/${source}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)',
        "    endforeach()",
        "  endif()",
    ]


def _start_first(name: str) -> list[str]:
    target = cmake_string(name)
    return [
        f"  if(TARGET {target})",
        f"    set(previous {target})",
        f"    foreach(link RANGE 1 {_CHAIN_LENGTH})",
        '      set(stamp "${CMAKE_BINARY_DIR}/edgebuild-first-${link}")',
        '      add_custom_command(OUTPUT "${stamp}" DEPENDS "${previous}"',
        '                         COMMAND "${CMAKE_COMMAND}" -E touch "${stamp}")',
        '      set(previous "${stamp}")',
        "    endforeach()",
        '    add_custom_target(edgebuild_first ALL DEPENDS "${previous}")',
        "  endif()",
    ]
