"""The whole path in seconds: the canary, built and installed in an environment that is thrown away."""

import dataclasses

from edgebuild.options import BuildOptions
from edgebuild.packages.venv import scratch_environment
from edgebuild.recipe.load import CANARY
from edgebuild.system.cache import Cache
from edgebuild.targets.cuda import toolkits_here
from edgebuild.targets.gpu import visible_sm
from edgebuild.targets.interpreter import find_interpreter
from edgebuild.workflow.build import Report, build

_ORIN_SM = 87


def demo(options: BuildOptions, cache: Cache) -> Report:
    """With CUDA wherever there is an nvcc; with no GPU, for an Orin's."""
    with scratch_environment(find_interpreter(options.python), cache) as scratch:
        if not (options.cpu or options.cuda_arch):
            has_nvcc = options.cuda_home or any(toolkit.has_nvcc for toolkit in toolkits_here())
            sms = (str(visible_sm(scratch) or _ORIN_SM),) if has_nvcc else ()
            options = dataclasses.replace(options, cuda_arch=sms, cpu=not has_nvcc)
        report = build(dataclasses.replace(options, python=scratch.executable, recipe=CANARY), cache)
    return dataclasses.replace(report, installed_into="a scratch environment, since removed")
