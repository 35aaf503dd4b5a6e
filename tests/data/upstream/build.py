"""Takes only the options that the release in VERSION_INFO takes, with that release's defaults."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

TOP = Path(__file__).parent
sys.path.append(str(TOP / "tools"))
from release import RELEASE  # noqa: E402 - an import from the tree, which leaves a __pycache__ there

if RELEASE >= (0, 5):
    import requests  # noqa: F401
if sys.version_info < ((3, 10) if RELEASE >= (0, 11, 3) else (3, 8)):
    sys.exit("This Python is too old for build.py")

parser = argparse.ArgumentParser()
for switch in ("update", "build", "skip_tests", "skip_wheel", "parallel", "use_cuda"):
    parser.add_argument(f"--{switch}", action="store_true")
for folder in ("build_dir", "ort_home", "cuda_home"):
    parser.add_argument(f"--{folder}", type=Path)
parser.add_argument("--config", default="RelWithDebInfo", choices=["Debug", "MinSizeRel", "Release", "RelWithDebInfo"])
parser.add_argument("--cmake_generator", default="Unix Makefiles", choices=["Ninja", "Unix Makefiles"])
parser.add_argument("--cmake_path", default="cmake")
parser.add_argument("--ctest_path", default="ctest")
if RELEASE >= (0, 4):
    parser.add_argument("--cmake_extra_defines", nargs="+", action="extend", default=[])
for switch, taken in (
    ("skip_csharp", RELEASE < (0, 5)),
    ("skip_examples", RELEASE >= (0, 9)),
    ("no_telemetry", RELEASE >= (0, 15)),
):
    if taken:
        parser.add_argument(f"--{switch}", action="store_true")
    else:
        parser.set_defaults(**{switch: True})
options = parser.parse_args()

if not (shutil.which(options.cmake_path) and shutil.which(options.ctest_path)):
    sys.exit("Both cmake and ctest must be found")
# Each of these would need a program or a download that a user's machine may lack.
for name in ("ort_home", "skip_csharp", "skip_examples", "no_telemetry", "skip_tests"):
    if not getattr(options, name):
        sys.exit(f"Without --{name} the build needs more than it was given")

every_phase = not (options.update or options.build)
folder = (options.build_dir or Path("build/Linux")).resolve(
    strict=options.build and not options.update
) / options.config
if options.update or every_phase:
    defines = [f"CMAKE_BUILD_TYPE={options.config}", f"ORT_HOME={options.ort_home.resolve(strict=True)}"]
    if options.cuda_home:
        defines += ["USE_CUDA=ON", f"CMAKE_CUDA_COMPILER={options.cuda_home.resolve(strict=True)}/bin/nvcc"]
    words = [f"-D{define}" for define in (*defines, *options.cmake_extra_defines)]
    subprocess.run([options.cmake_path, "-G", options.cmake_generator, "-S", TOP, "-B", folder, *words], check=True)
if options.build or every_phase:
    build = [options.cmake_path, "--build", folder]
    if options.parallel:
        build.append("--parallel")
    subprocess.run(build, check=True)
    if not options.skip_wheel:
        subprocess.run([*build, "--target", "PyPackageBuild"], check=True)
