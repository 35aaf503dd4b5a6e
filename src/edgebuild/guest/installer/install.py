"""The order of an installation, wherever its files come from: check, receive, unpack, test, switch."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, List, Optional

from edgebuild.guest.installer.environment import create_environment
from edgebuild.guest.installer.fitness import misfits
from edgebuild.guest.installer.manifest import Manifest
from edgebuild.guest.installer.releases import ReleaseFolder, Releases
from edgebuild.guest.installer.report import Event, InstallError, RefusalError, Report
from edgebuild.guest.installer.smoke_test import run_smoke_tests
from edgebuild.guest.installer.store import CHUNK_BYTES

# The content of a manifest's file, from an offset on.
Supply = Callable[[Dict[str, Any], int], Iterable[bytes]]

TEST_SECONDS = 1800
_SPARE_BYTES = 32 * 2**20


class Installation:
    def __init__(self, manifest: Manifest, venv: str, report: Report) -> None:
        self.manifest = manifest
        self.releases = Releases(venv, report)
        self.report = report
        self.files = {file["sha256"]: file for file in manifest["files"]}

    def prepare(self, *, force: bool) -> Dict[str, int]:
        """Refuse what cannot work. Returns the hash of each file that is lacking, with the offset to start at."""
        faults = list(misfits(self.manifest["needs"], Path("/")))
        if faults:
            message = "\n".join([f"The bundle for {self.manifest['target']} does not fit this device.", *faults])
            fix = "Make one for the target file that `edgebuild doctor --host HOST --save FILE` writes."
            if not force:
                raise RefusalError("bundle-other-device", message, fix)
            self.report.warning("bundle-other-device", message, fix)
        self.releases.require_own()
        with self.releases.locked():
            current = self.releases.current
            if current and current.holds(self.manifest):
                return {}
            lacking = {}
            for sha256, file in self.files.items():
                offset = self.releases.store.lacks_from(sha256, file["size"])
                if offset is not None:
                    lacking[sha256] = offset
        self._require_space(self._bytes_of(lacking) + self.manifest["unpacked_bytes"] + _SPARE_BYTES)
        return lacking

    def carry_out(self, lacking: Dict[str, int], supply: Supply, seconds: int) -> Event:
        with self.releases.locked():
            self._receive(lacking, supply)
            current = self.releases.current
            if current and current.holds(self.manifest):
                release = current
                answers = run_smoke_tests(release.path, self.manifest, seconds, self.report)
            else:
                release = self.releases.begin()
                answers = self._make_and_test(release, seconds)
                self._warn_of_lost_model(current)
                self.releases.switch_to(release)
            with contextlib.suppress(OSError):  # the new release is in use, whatever becomes of the old ones
                self.releases.prune()
            return _deployment(self.releases, release, changed=release is not current, results=answers)

    def _require_space(self, needed: int) -> None:
        free = shutil.disk_usage(self.releases.folder).free
        if needed > free:
            raise InstallError(
                "disk-full",
                f"The release needs {needed >> 20} MiB in {self.releases.folder}, where {free >> 20} MiB is free.",
                "Free some space, or give a --venv on another disk.",
            )

    def _bytes_of(self, lacking: Dict[str, int]) -> int:
        return sum(self.files[name]["size"] - offset for name, offset in lacking.items())

    def _receive(self, lacking: Dict[str, int], supply: Supply) -> None:
        done, total = 0, self._bytes_of(lacking)

        def count(size: int) -> None:
            nonlocal done
            done += size
            if (done - size) // CHUNK_BYTES < done // CHUNK_BYTES:
                self.report.tell("progress", done=done, total=total)

        if lacking:
            self.report.step(f"Copying {len(lacking)} of {len(self.files)} files ({total / 2**20:.1f} MiB)")
        for name, offset in lacking.items():
            self.releases.store.receive(name, offset, supply(self.files[name], offset), count)

    def _make_and_test(self, release: ReleaseFolder, seconds: int) -> List[Event]:
        store = self.releases.store
        try:
            self.report.step(f"Installing release {release.number}")
            wheels = {}
            for file in self.manifest["files"]:
                if file["path"].startswith("wheels/"):
                    wheels[file["path"]] = store.path(file["sha256"])
            create_environment(release.path, wheels)
            for file in self.manifest["files"]:
                if file["path"] not in wheels:
                    store.place(file["sha256"], release.path / file["path"])
            release.seal(self.manifest)
            answers = run_smoke_tests(release.path, self.manifest, seconds, self.report)
            os.sync()  # after a power cut, the link must not lead to files that never reached the disk
            self.report.step(f"Switching to release {release.number}")
        except BaseException:
            with contextlib.suppress(OSError):
                release.discard()
            raise
        return answers

    def _warn_of_lost_model(self, before: Optional[ReleaseFolder]) -> None:
        manifest = before.manifest if before else None
        if manifest and manifest.get("model") and not self.manifest["model"]:
            self.report.warning(
                "model-dropped",
                f"The release before had the model {manifest['model']}, and this one has none.",
                "If programs need it, roll back, or deploy again with --model.",
            )


def roll_back(venv: str, report: Report) -> Event:
    releases = Releases(venv, report)
    return _deployment(releases, releases.roll_back(), changed=True, results=[])


def _deployment(releases: Releases, release: ReleaseFolder, *, changed: bool, results: List[Event]) -> Event:
    manifest = release.manifest or {"packages": {}, "model": ""}
    return {
        "venv": str(releases.link),
        "release": release.number,
        "packages": manifest["packages"],
        "model": manifest["model"],
        "changed": changed,
        "results": results,
    }
