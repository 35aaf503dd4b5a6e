"""`publish`: audit wheels, and add them to a static package index."""

import contextlib
import shlex
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from edgebuild.commands.base.task import Group, Summary, TaskResult, task
from edgebuild.commands.shared.devices import MAIN_PACKAGES
from edgebuild.core import events
from edgebuild.core.cache import Cache
from edgebuild.core.errors import InputError
from edgebuild.core.options import Options, flag, invalid_value
from edgebuild.deploy.publishing import uploads
from edgebuild.deploy.publishing.catalogue import PAGE, REQUIREMENTS
from edgebuild.deploy.publishing.public import PublicIndex
from edgebuild.deploy.publishing.requirements import require_companions, update_current, update_other_pythons
from edgebuild.deploy.publishing.site import changing_index, report_other_versions
from edgebuild.deploy.publishing.versions import make_current, report_yanked
from edgebuild.plan.facts.target import resolve_target
from edgebuild.plan.options import PYTHON_HELP, TARGET_HELP
from edgebuild.targets.target import Target
from edgebuild.wheels.wheelhouse import Wheelhouse

__all__ = ["Publication", "PublishOptions", "publish"]


@dataclass(frozen=True, kw_only=True)
class PublishOptions(Options):
    wheel: tuple[Path, ...] = flag("A wheel to add. Repeatable. Default: those built in dist/<target>.", ())
    target: str | None = flag(TARGET_HELP, None)
    python: str | None = flag(PYTHON_HELP, None)
    output: Path | None = flag("The folder that holds the indexes. Default: dist/index.", None)
    current: tuple[str, ...] = flag(
        "Offer this NAME==VERSION, and yank those above it. Repeatable. Without --wheel, nothing is added.",
        (),
        configurable=False,
    )
    public_index: str | None = flag("An index whose every package may be copied to the site. Default: PyPI.", None)


@dataclass(frozen=True)
class PublishedWheel:
    path: Path
    name: str
    version: str
    sha256: str
    added: bool  # if not, this very wheel was there already


@dataclass(frozen=True)
class Publication(TaskResult):
    target: Target
    index: Path  # the folder to give pip
    front_page: Path
    requirements: Path
    wheels: list[PublishedWheel]
    current: dict[str, str]  # the version of each package that `requirements` installs, but for their dependencies
    complete: bool  # whether it also has all of those

    def summary(self) -> Summary:
        rows = [("added" if wheel.added else "already there", f"{wheel.name} {wheel.version}") for wheel in self.wheels]
        rows += [("current", f"{name} {version}") for name, version in self.current.items()]
        rows.append(("front page", str(self.front_page)))
        if self.current.keys() & MAIN_PACKAGES["genai"]:
            rows.append(("with edgebuild", shlex.join(["edgebuild", "setup", "--index", str(self.index)])))
        pip = ["pip", "install"] if self.complete else ["pip", "install", "--no-deps"]
        rows.append(("with pip", shlex.join([*pip, "--index-url", self.index.as_uri(), "-r", str(self.requirements)])))
        return Summary(rows=rows, text=f"Serve or copy all of {self.front_page.parent} to reach other machines.")


@task(Group.SHIP, place=1)
def publish(options: PublishOptions, cache: Cache) -> Publication:
    """Audit wheels, and add them to a package index in a plain folder, so that the next device compiles nothing."""
    target = resolve_target(options.target, options.python, cache)
    if not (target.arch and target.python):
        message = f"The architecture or the Python of {target.name} is not known, so no wheel can be audited for it."
        raise InputError("file-invalid", message, "Save the target again, with `edgebuild doctor --save`.")
    wanted = [_pin(text) for text in options.current]
    if len({canonicalize_name(pin.name) for pin in wanted}) < len(set(wanted)):
        raise invalid_value("--current", " ".join(options.current), "one version for each package")
    public = PublicIndex.at(options.public_index, Wheelhouse.of(target, cache))
    batch = uploads.collect(options.wheel if options.wheel or wanted else None, target, public)
    top = options.output or Path("dist", "index").absolute()
    if not (batch.uploads or top.is_dir()):
        raise InputError("not-published", f"There is no index at {top}.", "Check --output.")

    with changing_index(top, batch, public.wheelhouse) as site_index:
        served = sorted(site_index.catalogue.current, key=Version)
        # --current alone adds no Python to an index.
        is_own = batch.uploads or not served or site_index.python in served
        index = site_index if is_own else site_index.for_python(served[-1])
        require_companions(index, [upload.wheel for upload in batch.uploads])
        yanked = {entry.filename for entry in index.catalogue.entries if entry.yanked}
        entries, wheels = [], []
        for upload in batch.uploads:
            known = index.find(upload)
            entry = known or index.add(upload)
            entries.append(entry)
            wheels.append(PublishedWheel(index.path(entry), entry.name, entry.version, entry.sha256, added=not known))
        asked = [make_current(index, pin) for pin in wanted]
        # A new index has no folder yet, but the rest of the site tells which packages are the user's own.
        published = str(index.folder) if index.folder.is_dir() else str(top) if (top / PAGE).exists() else None
        update_current(index, entries, asked, published, public)
        update_other_pythons(index, wanted, published, public)

    if served and index.python not in served:
        pythons = ", ".join([*served, index.python])
        events.say(f"{REQUIREMENTS} is now for these Pythons, and pip installs nothing from it on any other: {pythons}")
    report_yanked(index, yanked)
    report_other_versions(index, entries, asked)
    current = {entry.name: entry.version for entry in index.catalogue.entries_named(index.current.wheels)}
    return Publication(
        target, index.folder, top / PAGE, index.folder / REQUIREMENTS, wheels, current, index.current.complete
    )


def _pin(text: str) -> Requirement:
    with contextlib.suppress(InvalidRequirement):
        pin = Requirement(text)
        if [clause.operator for clause in pin.specifier] == ["=="]:
            return pin
    raise invalid_value("--current", text, "NAME==VERSION")
