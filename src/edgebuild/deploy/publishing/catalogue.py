"""What one index holds. Its pages are made from that alone, so publishing need not read the wheels that are there."""

import collections
import functools
from pathlib import Path
from typing import Annotated

import jinja2
import msgspec

from edgebuild.core import documents
from edgebuild.core.files import human_size
from edgebuild.targets.distributions import GENAI_DISTRIBUTIONS

FORMAT = 1

# These become paths and lines of a requirements file.
_Word = Annotated[str, msgspec.Meta(pattern=r"^\w[\w.+!-]*\Z")]
PAGE = "index.html"
REQUIREMENTS = "requirements.txt"
# With `as_first`, each page is byte for byte what 0.1.0 wrote, which is how its pages are told from the user's.
_FIRST_WORDING = {
    "An earlier version was made current": "An earlier wheel was published again",
    "# The current wheels for": "# The wheels last published for",
}


class ListedWheel(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: _Word
    version: _Word
    filename: _Word
    size: int
    sha256: _Word
    source_sha256: str  # of the wheel that was given, before it got its label
    metadata_sha256: str
    requires_python: str
    python: str  # that of the target for which it was audited
    date: str
    is_dependency: bool  # it is here only because another wheel needs it
    has_record: bool = False
    tested: str = ""
    left_out: tuple[str, ...] = ()
    yanked: bool = False  # an installer then takes it only if its very version is asked for (PEP 592)

    @property
    def release(self) -> str:
        """Its version without the label, which tells only builds apart."""
        return self.version.partition("+")[0]

    @property
    def record_name(self) -> str:
        return self.filename.removesuffix(".whl") + ".build.json"

    @property
    def hashes(self) -> dict[str, str]:
        """What the pages promise of the wheel and of its metadata, by the name of each file."""
        return {self.filename: self.sha256, f"{self.filename}.metadata": self.metadata_sha256}


class Current(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The files that requirements.txt installs on one Python."""

    wheels: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    complete: bool = False  # whether all that the wheels need is among them


class Catalogue(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    format: int = FORMAT
    title: str  # such as "JetPack 6.2, CUDA 12.6, SM 87"
    entries: list[ListedWheel] = []  # in the order of their publication
    current: dict[_Word, Current] = {}  # by the version of Python

    def entry(self, filename: str) -> ListedWheel | None:
        return next((entry for entry in self.entries if entry.filename == filename), None)

    def entries_named(self, filenames: tuple[str, ...]) -> list[ListedWheel]:
        return [entry for entry in self.entries if entry.filename in filenames]

    @property
    def has_genai(self) -> bool:
        """Whether `setup` has anything to install from it."""
        return any(entry.name in GENAI_DISTRIBUTIONS for entry in self.entries)

    @property
    def is_complete(self) -> bool:
        """If not, pip refuses requirements.txt unless it is told to pass over dependencies."""
        return all(current.complete for current in self.current.values())


def load_catalogue(path: Path) -> Catalogue:
    return documents.load(path, Catalogue, "catalogue of an index", newest_format=FORMAT)


def index_pages(index: str, catalogue: Catalogue, *, as_first: bool = False) -> dict[str, bytes]:
    """As PEP 503 lays them out, by their names in the site."""
    projects: dict[str, list[ListedWheel]] = collections.defaultdict(list)
    for entry in catalogue.entries:
        projects[entry.name].append(entry)
    pages = {}
    for name, entries in projects.items():
        pages[f"{index}/{name}/{PAGE}"] = _render("project.html", as_first, name=name, entries=entries)
    pages[f"{index}/{PAGE}"] = _render("projects.html", as_first, catalogue=catalogue, names=sorted(projects))
    pages[f"{index}/{REQUIREMENTS}"] = _render(REQUIREMENTS, as_first, catalogue=catalogue)
    return pages


def front_page(catalogues: dict[str, Catalogue], *, as_first: bool = False) -> dict[str, bytes]:
    return {PAGE: _render("front.html", as_first, indexes=dict(sorted(catalogues.items())))}


def _render(template: str, as_first: bool, **values: object) -> bytes:
    text = _templates().get_template(template).render(as_first=as_first, **values)
    for now, first in _FIRST_WORDING.items() if as_first else ():
        text = text.replace(now, first)
    return text.encode()


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edgebuild.deploy.publishing"),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["size"] = human_size
    return environment
