"""As strict as ONNX Runtime's driver. In place of hours of compiling, it packs the package that the test supplied."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

TOP = Path(__file__).parents[2]

parser = argparse.ArgumentParser()
switches = "update build build_shared_lib build_wheel skip_tests skip_submodule_sync use_cuda allow_running_as_root"
for switch in (*switches.split(), "compile_no_warning_as_error"):
    parser.add_argument(f"--{switch}", action="store_true")
for option in ("config", "cmake_generator", "cmake_path", "ctest_path", "cuda_home", "cudnn_home"):
    parser.add_argument(f"--{option}")
parser.add_argument("--build_dir", type=Path, required=True)
parser.add_argument("--parallel", nargs="?", const=0, default=1, type=int)
parser.add_argument("--nvcc_threads", type=int)
parser.add_argument("--cmake_extra_defines", nargs="+", action="extend", default=[])
options = parser.parse_args()

if os.geteuid() == 0 and not options.allow_running_as_root:
    sys.exit("Running as root is not allowed")
if not (options.skip_submodule_sync or (TOP / ".git").exists()):
    sys.exit("fatal: not a git repository")

folder = options.build_dir / options.config
if options.update:
    import numpy  # noqa: F401

    words = [f"-D{define}" for define in options.cmake_extra_defines]
    configure = [options.cmake_path, "-G", options.cmake_generator, "-S", TOP / "cmake", "-B", folder]
    subprocess.run([*configure, *words], check=True)
if options.build and options.build_wheel:
    subprocess.run([options.cmake_path, "--build", folder], check=True)
    left_out = [] if options.build_shared_lib else ["libonnxruntime.so*"]
    ignore = shutil.ignore_patterns(*left_out)
    shutil.copytree(TOP / "onnxruntime", folder / "onnxruntime", dirs_exist_ok=True, ignore=ignore)
    subprocess.run([sys.executable, TOP / "setup.py", "bdist_wheel"], cwd=folder, check=True)
