"""The order of an installation, wherever its files come from: check, receive, unpack, test, switch, serve."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
from pathlib import Path
from typing import Any, Callable, Iterable, NamedTuple, Sequence

from edgebuild.core import events
from edgebuild.core.errors import EdgebuildError, InstallError, RefusalError
from edgebuild.core.files import human_size
from edgebuild.core.findings import forced, listed, note, warning
from edgebuild.deploy.installer import checks, distributions, keeping, permissions, private, status, switched, writers
from edgebuild.deploy.installer.edits import Edits
from edgebuild.deploy.installer.history import Attempt, History
from edgebuild.deploy.installer.manifest import (
    File,
    Manifest,
    identity,
    jetson_socs,
    misfits,
    package_of,
    wheel_of,
    wheels_in_order,
)
from edgebuild.deploy.installer.release import Release, Venv, create_environment
from edgebuild.deploy.installer.releases import Releases
from edgebuild.deploy.installer.service import Service
from edgebuild.deploy.installer.store import CHUNK_BYTES
from edgebuild.wheels.builds import mixed_builds, shared_modules

# The content of a manifest's file, from an offset on.
Supply = Callable[[File, int], Iterable[bytes]]

TEST_SECONDS = 1800
_SPARE_BYTES = 32 * 2**20


class Choices(NamedTuple):
    """The flags of `deploy`, or of a bundle."""

    venv: str
    force: bool = False
    seconds: int = TEST_SECONDS  # for each test
    fresh: bool = False
    check: Sequence[str] = ()
    service: bool = False
    public: Sequence[str] = ()
    private: Sequence[str] = ()  # the user's own packages on the other devices of the deployment
    attempt: Attempt | None = None  # None where a bundle installs itself


def unless_forced(failure: EdgebuildError, *, force: bool) -> None:
    if not force:
        raise failure
    events.report(*forced(failure.findings))


class Installation:
    def __init__(self, manifest: Manifest, choices: Choices) -> None:
        self.sent = manifest
        self.choices = choices
        self.releases = Releases(choices.venv)
        self.files = {file["sha256"]: file for file in manifest["files"]}
        self._copied: Edits | None = None  # the user's files, as the new release has got them
        self.attempt = choices.attempt or self.releases.history().local_attempt(identity(manifest))

    def prepare(self) -> dict[str, int]:
        """Refuse what cannot work. Returns the hash of each file that is lacking, with the offset to start at."""
        self.releases.note(self.attempt)
        self._require_fit()
        self.releases.require_own()
        if self.choices.service:
            Service(self.releases.link).require_control()
        with self.releases.locked():
            if self._up_to_date():
                return {}
            lacking = {}
            for sha256, file in self.files.items():
                offset = self.releases.store.lacks_from(sha256, file["size"])
                if offset is not None:
                    lacking[sha256] = offset
        self._require_space(self._bytes_of(lacking) + self.sent["unpacked_bytes"] + _SPARE_BYTES)
        return lacking

    def carry_out(self, lacking: dict[str, int], supply: Supply) -> dict[str, Any]:
        releases = self.releases
        with releases.locked():
            history = releases.begun(self.attempt)
            if lacking:
                self._receive(lacking, supply)
            release = self._up_to_date()
            changes: list[str] = []
            changed = release is None
            check = list(self.choices.check or ([] if self.choices.fresh else history.check_of(releases.current)))
            if release:
                history.confirm()
                history.save_if_possible()
                if own := Edits(release).names:
                    events.say(
                        f"Nothing changes, and your files and edits are kept: {listed(own)}. --fresh drops them."
                    )
                answers = self._test(release, self._with_kept(release.manifest))
                self._check(release, check)
            else:
                history.save()
                release = releases.begin()
                changes, answers = self._make_and_test(release, check, history)
            history.passed(release, check)
            private.remember(history, releases, private.given_in(self.sent, release))
            private.settle(history, self.sent, release, self.choices.public)
            # If nobody listens any more, starting this step fails, and the link stays where it is.
            with events.step(f"{'Switching to' if changed else 'Keeping'} release {release.number}"):
                if changed:
                    releases.advance_to(release, history)
                else:
                    history.save_if_possible()
                try:
                    before = releases.numbered(history.before) if changed else None
                    if before and self._copied:
                        events.report(*writers.late_writes(self._copied, before))
                    if check and before:
                        switched.check_again(releases, release, before, check, self.choices.seconds)
                    switched.serve(releases, self.choices.seconds, changed=changed, asked_for=self.choices.service)
                    if not changed:
                        history.end_unchanged()
                        history.save_if_possible()
                    with contextlib.suppress(OSError):  # the new release is in use, whatever becomes of the old ones
                        releases.prune()
                finally:
                    releases.separate()
            return status.deployment(releases, changed=changed, results=answers, changes=changes)

    def _require_fit(self) -> None:
        faults = list(misfits(self.sent["needs"], Path("/")))
        if faults:
            message = "\n".join([f"The bundle for {self.sent['target']} does not fit this device.", *faults])
            fix = "Make one for the target file that `edgebuild doctor --host HOST --save FILE` writes."
            unless_forced(RefusalError("bundle-other-device", message, fix), force=self.choices.force)

    def _in_use(self) -> Venv | None:
        releases = self.releases
        return releases.current or (Venv(releases.link) if releases.is_from_setup else None)

    def _with_kept(self, before: Manifest | None) -> Manifest:
        """The manifest of the new release: what was sent, and what it does not replace of the one in use."""
        if self.choices.fresh or before is None:
            return self.sent
        return keeping.with_kept(self.sent, self.releases.link.resolve(), before)

    def _up_to_date(self) -> Release | None:
        """The release in use, if a new one would be the same."""
        current = self.releases.current
        before = current.manifest if current else None
        if not (current and before and current.receipt().entries):
            return None
        manifest, edits = self._with_kept(before), Edits(current)
        if identity(before) != identity(manifest):
            return None
        if self._overwritten(current, before) != self._overwritten(current, manifest):
            return None
        if self.choices.fresh:
            return current if edits.is_pristine else None
        return current if set(edits.changed) <= set(edits.to_keep(self.sent, manifest)) else None

    @staticmethod
    def _overwritten(release: Release, manifest: Manifest) -> dict[tuple[str, str], list[str]]:
        installed = distributions.installed_in(release.path)
        names = [package_of(file["path"]) for file in wheels_in_order(manifest)]
        return shared_modules({name: installed[name].info for name in names if name in installed})

    def _require_space(self, needed: int) -> None:
        free = shutil.disk_usage(self.releases.folder).free
        if needed > free:
            raise InstallError(
                "disk-full",
                f"The release needs {human_size(needed)} in {self.releases.folder}, where {human_size(free)} is free.",
                "Free some space, or give a --venv on another disk.",
            )

    def _bytes_of(self, lacking: dict[str, int]) -> int:
        return sum(self.files[name]["size"] - offset for name, offset in lacking.items())

    def _receive(self, lacking: dict[str, int], supply: Supply) -> None:
        done, total = 0, self._bytes_of(lacking)

        def count(size: int) -> None:
            nonlocal done
            done += size
            if (done - size) // CHUNK_BYTES < done // CHUNK_BYTES:
                events.progress(done, total)

        with events.step(f"Copying {len(lacking)} of {len(self.files)} files ({human_size(total)})"):
            for name, offset in lacking.items():
                self.releases.store.receive(name, offset, supply(self.files[name], offset), count)

    def _list_changes(self, release: Release, manifest: Manifest, edit_lines: list[str], check: list[str]) -> list[str]:
        before, current = self._in_use(), self.releases.current
        changes = status.changes(before, release, self.sent) + edit_lines
        if self.releases.is_from_setup:
            changes.insert(0, f"{self.releases.link} becomes a link, so `..` from it leads into {self.releases.folder}")
        if not check and (dropped := self.releases.history().check_of(current)):
            changes.append(f"the check no longer runs: {shlex.join(dropped)}")
        if before:
            events.say("\n  ".join(["What changes:", *(changes or ["only files of edgebuild's own"])]))
        else:
            packages = ", ".join(f"{name} {version}" for name, version in sorted(manifest["packages"].items()))
            events.say(f"Its packages: {packages}")
        if before and (model := status.model_of(before)) and not manifest["model"]:
            message = f"The release before had the model {model}, and this one has none."
            fix = "If programs need it, roll back, or deploy again with --model."
            events.report(warning("model-dropped", message, fix))
        elif self.choices.service and not manifest["model"]:
            message = "This release has no model, so the service answers with the self-test's toy model."
            events.report(warning("model-absent", message, "Deploy again with --model."))
        return changes

    def _make_and_test(
        self, release: Release, check: list[str], history: History
    ) -> tuple[list[str], list[dict[str, Any]]]:
        """Returns what changes, and the answers of the tests."""
        try:
            in_use = self._in_use()
            if in_use and self.releases.is_from_setup:
                in_use.anchor_links()
            edits = Edits(in_use) if in_use else None
            with events.step(f"Installing release {release.number}"):
                manifest = self._make(release, edits)
                self._require_no_namesake(release, history)
                edit_lines = self._carry(edits, manifest, release) if edits else []
            changes = self._list_changes(release, manifest, edit_lines, check)
            answers = self._test(release, manifest)
            if check and not self.choices.force:
                self._require_quiet(edits)  # from here on, a change may be the check's own, through the link
            self._check(release, check)
            if edits and (check or self.choices.force) and (later := edits.since()).differing_from(edits):
                edits, lines = later, self._carry(later, manifest, release)
                changes = [*(line for line in changes if line not in edit_lines), *lines]
                for line in lines:
                    if line not in edit_lines:
                        events.say(f"After the tests, {line}")
            os.sync()  # after a power cut, the link must not lead to files that never reached the disk
            self._require_quiet(edits)
            self._copied = None if self.choices.fresh else edits
        except BaseException:
            with contextlib.suppress(OSError):
                release.discard()
            raise
        return changes, answers

    def _make(self, release: Release, edits: Edits | None) -> Manifest:
        store = self.releases.store
        manifest, kept = self.sent, []
        if edits and not self.choices.fresh:
            manifest = self._with_kept(keeping.as_installed(edits.environment, self.sent, store))
            kept = edits.to_keep(self.sent, manifest)
        edited = set(kept).intersection(edits.changed if edits else ())
        files = [file for file in manifest["files"] if file["path"] not in edited]
        keeping.require_whole(files, store, self.releases.link)
        wheels = {file["path"]: store.path(file["sha256"]) for file in wheels_in_order(manifest)}
        create_environment(release.path, wheels, system_packages=manifest.get("system_packages", False))
        modes = manifest.get("modes", {})
        for folder in sorted(modes.keys() - {file["path"] for file in manifest["files"]}):
            (release.path / folder).mkdir(modes[folder], parents=True)
        for file in files:
            if file["path"] not in wheels:
                store.place(file["sha256"], release.path / file["path"], modes.get(file["path"], 0o666))
        release.seal(manifest)
        return manifest

    def _require_no_namesake(self, release: Release, history: History) -> None:
        sent, releases, choices = self.sent, self.releases, self.choices
        private.remember(history, releases, private.given_in(sent, release))  # even if the release then fails
        history.save()
        if refusal := private.namesakes_in(sent, release, releases, also=choices.private, public=choices.public):
            # A bundle of an earlier format does not say what came from the user's index.
            unless_forced(refusal, force="private" not in sent)

    def _carry(self, edits: Edits, manifest: Manifest, release: Release) -> list[str]:
        """Returns what became of the user's edits."""
        if self.choices.fresh:
            return edits.carry([], release)
        release.path.chmod(0o700)  # until private folders have their modes
        names = edits.still_current(edits.to_keep(self.sent, manifest), self.sent, release)
        lines = edits.carry(names, release)
        if stale := release.point_at_link(self.releases.link, names):
            message = f"These files name the folder of an earlier release, which will be removed: {listed(stale)}"
            events.report(
                note("release-named", message, f"Where a program reads that path, write {self.releases.link}.")
            )
        permissions.carry_over(edits.environment, release)
        return lines

    def _test(self, release: Release, manifest: Manifest) -> list[dict[str, Any]]:
        seconds = self.choices.seconds
        needs_gpu = bool(jetson_socs(Path("/"))) and not self.choices.force
        answers = checks.run_trials(release.path, manifest, seconds, needs_gpu=needs_gpu)
        self._require_kept_satisfied(release, manifest)
        for (earlier, later), names in self._overwritten(release, manifest).items():
            message = f"{later} overwrites modules of {earlier}: {listed(names)}"
            events.report(warning("modules-shared", message, f"If {earlier} is no longer needed, deploy with --fresh."))
        for name in keeping.applications_of(release.path, manifest):
            if wheel := wheel_of(name, manifest):
                kept_from = None if name in self.sent["packages"] else self.releases.link
                modules = checks.modules_of(self.releases.store.path(wheel["sha256"]), name)
                with events.step(f"Importing {name}" if modules else f"{name} has no module to import"):
                    checks.require_imports(name, modules, release.path, seconds, kept_from=kept_from)
        return answers

    def _check(self, release: Release, check: list[str]) -> None:
        if check:
            with events.step(f"Running {shlex.join(check)}"):
                checks.require_check(check, release.path, self.choices.seconds, self.releases.link)

    def _require_quiet(self, copied: Edits | None) -> None:
        if copied and not self.choices.fresh and (refusal := writers.refusal(copied, self.releases.link)):
            unless_forced(refusal, force=self.choices.force)

    def _require_kept_satisfied(self, release: Release, manifest: Manifest) -> None:
        """A bundle's wheels were chosen with no knowledge of what this device keeps."""
        kept = manifest["packages"].keys() - self.sent["packages"].keys()
        conflicts = checks.conflicts(kept, release.path)
        if conflicts:
            conflicts -= checks.conflicts(kept, self.releases.link)
        infos = {name: each.info for name, each in distributions.installed_in(release.path).items()}
        conflicts |= {f"{name} was compiled against another build of {other}." for name, other in mixed_builds(infos)}
        if conflicts:
            message = "\n".join(["The new wheels do not suit what is kept of the application.", *sorted(conflicts)])
            fix = "Give wheels that suit each other with --wheel; or keep nothing, with --fresh."
            unless_forced(RefusalError("application-conflict", message, fix), force=self.choices.force)
