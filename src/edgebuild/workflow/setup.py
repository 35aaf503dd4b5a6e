"""From a flashed device to an answering model. Each step looks at what is there, so a second run carries on."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from edgebuild import events
from edgebuild.audit.cached import audit
from edgebuild.builder.obtain import Obtained, PlanBuilder
from edgebuild.builder.smoke import SmokeResult, smoke_test_model
from edgebuild.device.bundle import read_bundle
from edgebuild.device.installer import Installer, release_link
from edgebuild.device.loader_path import loader_folders, loader_wheel
from edgebuild.device.system_packages import run_with_consent
from edgebuild.errors import RefusalError, SmokeError
from edgebuild.findings import forced, has_errors
from edgebuild.inference.providers import CudaFailedError
from edgebuild.model.config import read_config
from edgebuild.model.exports import export_for
from edgebuild.model.obtain import obtain_model
from edgebuild.model.selftest import self_test_model
from edgebuild.options import DEFAULT_VENV, BuildOptions, SetupOptions, option_name
from edgebuild.packages.environment import Environment, recovered_interpreter
from edgebuild.packages.venv import create_venv, require_creatable
from edgebuild.plan.choose import working_stack
from edgebuild.plan.plan import Plan
from edgebuild.plan.request import Request
from edgebuild.system.cache import Cache, stamp
from edgebuild.system.versions import satisfies
from edgebuild.targets.distributions import CPU_GENAI, CUDA_GENAI, GENAI_DISTRIBUTIONS
from edgebuild.targets.interpreter import BOOTSTRAP_MARKER, find_interpreter
from edgebuild.targets.machines import Machines
from edgebuild.targets.probe_root import probe_root
from edgebuild.workflow.build import install_and_prove
from edgebuild.workflow.gather import request_here
from edgebuild.workflow.machines import find_machines
from edgebuild.workflow.planning import decide
from edgebuild.workflow.provision import provision
from edgebuild.workflow.shipping import MODEL, PICTURE, SELF_TEST, example_picture

JETSON_MODEL = "phi-3-vision"


@dataclass(frozen=True)
class Ready:
    venv: Path
    packages: dict[str, str]
    changed: bool
    proof: SmokeResult
    model: Path
    picture: Path | None  # for a model that sees


def setup(options: SetupOptions, cache: Cache) -> Ready:
    venv = options.venv or Path(DEFAULT_VENV).expanduser()
    if options.bundle:
        return _from_bundle(options.bundle, venv, options, cache)
    _require_usable(venv, options.python)
    if _is_made(venv):
        recovered_interpreter(str(venv))
    else:
        require_creatable(venv)
    is_jetson = probe_root(Path("/")).l4t is not None
    model = options.model or (JETSON_MODEL if is_jetson and not options.no_model else None)
    job = _Setup(venv, dataclasses.replace(options.for_build, model=model), options, cache)
    before = _installations(venv)
    proof = job.already_serving() or job.install(published=True)
    changed = _installations(venv) != before
    interpreter = find_interpreter(str(venv))
    packages = Environment(interpreter).versions()
    genai = next(packages[name] for name in GENAI_DISTRIBUTIONS if name in packages)
    if model:
        proof = smoke_test_model(model, interpreter, cache)
        folder = obtain_model(model, cache, genai=genai, cuda=proof.provider == "cuda")
    else:
        folder = self_test_model(export_for(genai), "cuda" if proof.provider == "cuda" else "cpu", cache)
    return Ready(venv, packages, changed, proof, folder, example_picture(cache) if _sees(folder) else None)


@dataclass(frozen=True)
class _Setup:
    venv: Path
    build: BuildOptions
    options: SetupOptions
    cache: Cache

    def already_serving(self) -> SmokeResult | None:
        """An environment that passes is kept, even if the cache that it came from is gone, unless a flag chooses."""
        build = self.build
        if not _is_made(self.venv) or build.ref or build.source or build.ort or build.new_ort or build.cuda_arch:
            return None
        machines, request = self._request(published=True, download=False)
        packages = machines.target.packages
        genai = CUDA_GENAI if request.wants_cuda else CPU_GENAI
        if not (request.installed and genai in packages):
            return None
        versions = {"genai": packages[genai], "onnxruntime": request.installed.version}
        if not all(satisfies(versions[need.package], need.versions) for need in request.needs):
            return None
        events.publish("target", machines.target)
        try:
            return smoke_test_model(None, machines.interpreter, self.cache)
        except CudaFailedError:
            raise
        except SmokeError as failure:
            events.report(*forced(failure.findings))
            return None

    def install(self, *, published: bool) -> SmokeResult:
        machines, request = self._request(published=published, download=False)
        if request.runtime and not request.running_ort:
            message = f"--ort {self.build.ort} is no wheel, and genai loads ONNX Runtime only from an installed one."
            raise RefusalError("ort-not-importable", message, "Give --ort a wheel, or leave it out.")
        preview, as_root = provision(request)
        events.say(_described(preview, self.venv))
        run_with_consent(as_root, yes=self.options.yes)
        if not _is_made(self.venv):
            create_venv(self.venv, machines.interpreter)
        machines, request = self._request(published=published, download=True)
        plan = decide(request)
        # The model is tested apart, since that also happens when nothing has to be installed.
        workshop = PlanBuilder(
            structs.replace(plan, model=None, pins=(*plan.pins, "pip")), machines, self.build, self.cache
        )
        if self._published_genai_fails(workshop):
            return self.install(published=False)
        workshop.fetch_requirements(Environment(machines.interpreter).versions())
        made = workshop.obtain()
        stack = working_stack(request)
        folders = loader_folders(machines.target, stack.toolkit if stack else request.toolkit)
        wheels = [*made.wheels, *([loader_wheel(folders, self.cache)] if folders else [])]
        proof = install_and_prove(workshop, Obtained(wheels, made.products), machines.interpreter)
        assert proof  # a plan for genai always has one
        return proof

    def _request(self, *, published: bool, download: bool) -> tuple[Machines, Request]:
        """Until the environment exists, the Python that it will be made from stands in, without its packages."""
        if _is_made(self.venv):
            build = dataclasses.replace(self.build, python=str(self.venv))
        else:
            build = dataclasses.replace(self.build, new_ort=not self.build.ort)
        machines = find_machines(build, self.cache)
        request = request_here(build, machines, self.cache, download=download)
        published = published and request.checkout is None
        return machines, dataclasses.replace(request, published_genai=published, command=self._command)

    @property
    def _command(self) -> tuple[tuple[str, ...], ...]:
        venv = [("--venv", str(self.venv))] if self.options.venv else []
        switches = [(option_name(name),) for name in ("no_model", "yes") if getattr(self.options, name)]
        return (("edgebuild", "setup"), *venv, *switches, *self.options.for_build.as_typed())

    def _published_genai_fails(self, workshop: PlanBuilder) -> bool:
        requirements = [wheel.requirement for wheel in workshop.plan.downloads if not wheel.is_onnxruntime]
        wheels = map(workshop.wheelhouse.obtain, requirements)
        findings = [finding for wheel in wheels for finding in audit(wheel.path, workshop.plan.target, self.cache)]
        if fails := has_errors(findings) and not self.build.force:
            events.report(*forced(findings))
        return fails


def _from_bundle(bundle: Path, venv: Path, options: SetupOptions, cache: Cache) -> Ready:
    installer = Installer(find_interpreter(options.python).executable)
    release = installer.install(read_bundle(bundle, installer, cache), str(venv), force=options.force, timeout=None)
    answer = release.results[-1]
    events.publish("results", [answer])
    model = venv / (MODEL if release.model else f"{SELF_TEST}-{answer.provider}")
    proof = SmokeResult.of(answer, release.model)
    return Ready(venv, release.packages, release.changed, proof, model, venv / PICTURE if _sees(model) else None)


def _is_made(venv: Path) -> bool:
    return (venv / "pyvenv.cfg").is_file() and (venv / "bin/python").exists()


def _installations(venv: Path) -> set[object]:
    return {stamp(record) for record in venv.glob("lib/*/site-packages/*.dist-info/RECORD")}


def _require_usable(venv: Path, python: str | None) -> None:
    if (venv / BOOTSTRAP_MARKER).exists():
        why = "is edgebuild's own environment"
    elif release_link(venv):
        why = "comes from a bundle or a deployment, which only another one changes"
    elif not (venv / "pyvenv.cfg").is_file() and (venv.is_file() or any(path.is_file() for path in venv.rglob("*"))):
        why = "is neither empty nor a virtual environment"
    elif python and _is_made(venv) and find_interpreter(python).version != find_interpreter(str(venv)).version:
        why = f"has another version of Python than {python}"
    else:
        return
    raise RefusalError("venv-in-use", f"{venv} {why}.", "Give another --venv.")


def _described(plan: Plan, venv: Path) -> str:
    lines = [f"{decision.subject} {decision.value}: {decision.reason}" for decision in plan.decisions]
    test = f"get {plan.model}, and test it" if plan.model else "run the self-test"
    return "\n  ".join([f"The plan for {plan.target.name}:", *lines, f"install into {venv}, {test}"])


def _sees(model: Path) -> bool:
    return read_config(model).takes_images
