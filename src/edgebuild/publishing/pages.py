"""The files that installers and people read. They are the only ones that publishing ever writes again."""

import collections
import functools
from pathlib import Path

import jinja2

from edgebuild.publishing.catalogue import CATALOGUE, Catalogue, Entry, load_catalogue
from edgebuild.system.files import human_size, write_atomically

REQUIREMENTS = "requirements.txt"


def write_pages(folder: Path, catalogue: Catalogue) -> None:
    """Those of one index, as PEP 503 lays them out, and then the front page of all indexes beside it."""
    projects: dict[str, list[Entry]] = collections.defaultdict(list)
    for entry in catalogue.entries:
        projects[entry.name].append(entry)
    for name, entries in projects.items():
        _write(folder / name / "index.html", "project.html", name=name, entries=entries)
    _write(folder / "index.html", "projects.html", catalogue=catalogue, names=sorted(projects))
    _write(folder / REQUIREMENTS, REQUIREMENTS, catalogue=catalogue)

    indexes = {folder.name: catalogue}
    for path in folder.parent.glob(f"*/{CATALOGUE}"):
        if path.parent != folder:
            indexes[path.parent.name] = load_catalogue(path)
    _write(folder.parent / "index.html", "front.html", indexes=dict(sorted(indexes.items())))


def _write(path: Path, template: str, **values: object) -> None:
    """An unchanged page keeps its date, so that a copy to a bucket sends only what is new."""
    content = _templates().get_template(template).render(**values).encode()
    if not (path.is_file() and path.read_bytes() == content):
        write_atomically(path, content)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edgebuild.publishing"),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["size"] = human_size
    return environment
