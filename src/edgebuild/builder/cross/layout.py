"""A toolchain folder as data. Nothing in it says where it or the root lies, so its hash is that of its content."""

from pathlib import Path, PurePosixPath

from edgebuild.targets.root import Root

# The link to the root, through which every other link goes.
ROOT = "root"

# By name in the folder: a file's text, or where a link leads. A relative link starts at the folder's top.
Layout = dict[str, str | PurePosixPath]


def into(root: Root, name: str) -> PurePosixPath:
    """The end of a link to a name in the root. Followed by the kernel, an absolute link there would leave it."""
    return PurePosixPath(ROOT + root.real(name))


def write(layout: Layout, folder: Path) -> None:
    for name, content in layout.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content, errors="surrogateescape")
            path.chmod(0o755 if content.startswith("#!") else 0o644)
        else:
            path.symlink_to(_link_text(name, content))


def is_written(layout: Layout, folder: Path) -> bool:
    """A power cut can leave a file empty, and anything in a cache can be removed."""
    try:
        return all(_holds(folder, name, content) for name, content in layout.items())
    except OSError:
        return False


def _holds(folder: Path, name: str, content: str | PurePosixPath) -> bool:
    if isinstance(content, str):
        return (folder / name).read_text(errors="surrogateescape") == content
    return (folder / name).readlink() == _link_text(name, content)


def _link_text(name: str, end: PurePosixPath) -> Path:
    return Path("../" * name.count("/"), end)
