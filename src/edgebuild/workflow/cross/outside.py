"""Plan, check Docker, let it carry the plan out, and bring the wheels or the failure back."""

import contextlib
import dataclasses
import shutil
from pathlib import Path

from msgspec import structs

from edgebuild import events
from edgebuild.binary.wheel import read_wheel
from edgebuild.builder.engine import Built
from edgebuild.builder.obtain import Obtained, Product, hand_over, output_folder
from edgebuild.builder.record import load_record, record_path
from edgebuild.container.docker import ARM64, Build, Docker
from edgebuild.container.relay import Receiver
from edgebuild.errors import CompileError, EdgebuildError
from edgebuild.findings import error
from edgebuild.options import CrossOptions
from edgebuild.plan.plan import Plan
from edgebuild.system import documents
from edgebuild.system.cache import Cache
from edgebuild.system.files import replacing
from edgebuild.workflow.build import Report
from edgebuild.workflow.cross import context, preflight
from edgebuild.workflow.cross.inside import ENDING, Ending
from edgebuild.workflow.cross.planning import plan_in_images, warn_of_emulation


def cross(options: CrossOptions, cache: Cache, *, verbose: bool = False) -> Report:
    plan, docker, emulated = _plan_and_connect(options, cache)
    images = preflight.choose_images(options, plan, emulated=emulated)
    output = output_folder(options, plan)
    preflight.check_engine(docker, options, cache)
    preflight.obtain_images(docker, images, plan, options, cache)
    name = f"docker-{plan.target.name}"
    with cache.lock(name), cache.scratch() as scratch:
        log = cache.folder("logs") / f"{name}.log"
        log.unlink(missing_ok=True)
        context.copy_edgebuild(scratch / "context")
        flags = [*context.copy_inputs(scratch / "context", plan, options, cache), "--relay", *["--verbose"] * verbose]
        arguments = {f"{role.upper()}_IMAGE": image for role, image in images.items()}
        # edgebuild's own cache decides what is done again: BuildKit's would keep a failure too.
        arguments |= {"ROAD": "emulated" if emulated else "cross", "FLAGS": " ".join(flags), "RUN_ID": scratch.name}
        secrets = context.write_secrets(scratch, options, offline=cache.offline)
        build = Build(scratch / "context" / context.DOCKERFILE, "wheels", arguments, secrets, output=scratch / "made")
        _run(docker, build, "Building in Docker", log)
        report = _collect(plan, scratch / "made", output, cache)
        if options.image:
            runtime = dataclasses.replace(build, stage="runtime", output=None, tag=options.image)
            _run(docker, runtime, f"Making the image {options.image}", log)
            events.publish("image", options.image)
    return report


def _plan_and_connect(options: CrossOptions, cache: Cache) -> tuple[Plan, Docker, bool]:
    """Also whether the build goes inside the arm64 image. On an arm64 engine that needs no qemu, so it always does."""
    try:
        docker = Docker.connect()
    except EdgebuildError:
        # A stack that cannot work should be heard of before Docker is installed for it.
        plan_in_images(options, cache, emulated=options.emulate)
        raise
    native = docker.arch == ARM64
    plan = plan_in_images(options, cache, emulated=options.emulate or native)
    if options.emulate and not native:
        warn_of_emulation(plan, options)
    return plan, docker, options.emulate or native


def _run(docker: Docker, build: Build, title: str, log: Path) -> None:
    from edgebuild.diagnose.log import known_causes

    with events.step(title):
        with contextlib.closing(Receiver()) as receiver:
            result = docker.build(build, log, receiver.hear)
        if not result.ok:
            stopped = error(
                "docker-failed",
                f"Docker could not make the stage {build.stage}.\n{result.complaint}\nThe whole log is {log}",
                "Mend the cause and run the same command again; the steps that worked are kept.",
            )
            raise CompileError.of([*known_causes(result.stdout), stopped])


def _collect(plan: Plan, made: Path, output: Path, cache: Cache) -> Report:
    ending, logs = documents.load(made / ENDING, Ending, "report of the container"), cache.folder("logs")
    for log in made.glob("*.log"):
        shutil.move(log, logs / log.name)
    findings = [structs.replace(f, message=f.message.replace(ending.logs, str(logs))) for f in ending.findings]
    if ending.exit_code:
        raise next(kind for kind in EdgebuildError.__subclasses__() if kind.exit_code == ending.exit_code).of(findings)
    events.report(*findings)
    products: list[Product] = []
    for each in ending.wheels:
        built = Built(made / each.wheel, load_record(record_path(made / each.wheel)), each.cached)
        products.append(hand_over(built, each.compilation, output, products))
    for given in (wheel for wheel in made.glob("*.whl") if not record_path(wheel).exists()):
        with replacing(output / given.name) as draft:
            shutil.copyfile(given, draft)
    if ending.results:
        events.publish("results", ending.results)
    wheels = [read_wheel(product.path) for product in products]
    return Report(plan, Obtained(wheels, products), proof=ending.proof and ending.proof.without_figures())
