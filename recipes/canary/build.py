"""The canary's build script. It takes the options of onnxruntime-genai's build.py that a recipe uses."""

import argparse
import subprocess
import sys
from pathlib import Path


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="configure")
    parser.add_argument("--build", action="store_true", help="compile and package")
    parser.add_argument("--build_dir", type=Path, default=Path("build"))
    parser.add_argument("--config", default="RelWithDebInfo")
    parser.add_argument("--cmake_generator", default="Unix Makefiles")
    parser.add_argument("--cmake_path", default="cmake")
    parser.add_argument("--ctest_path", default="ctest")
    parser.add_argument("--cmake_extra_defines", nargs="+", action="extend", default=[], metavar="K=V")
    parser.add_argument("--ort_home", type=Path, required=True)
    parser.add_argument("--use_cuda", action="store_true")
    parser.add_argument("--cuda_home", type=Path)
    parser.add_argument("--parallel", action="store_true")
    parser.add_argument("--skip_tests", action="store_true")
    parser.add_argument("--skip_wheel", action="store_true")
    return parser.parse_args()


def run(*argv: object) -> None:
    if code := subprocess.run([str(word) for word in argv], check=False).returncode:
        sys.exit(code if code > 0 else 128 - code)


def main() -> None:
    options = parse()
    both = not (options.update or options.build)
    folder = options.build_dir.resolve() / options.config
    if options.update or both:
        defines = [f"CMAKE_BUILD_TYPE={options.config}", f"ORT_HOME={options.ort_home.resolve()}"]
        defines.append(f"USE_CUDA={'ON' if options.use_cuda or options.cuda_home else 'OFF'}")
        if options.cuda_home:
            defines.append(f"CMAKE_CUDA_COMPILER={options.cuda_home / 'bin' / 'nvcc'}")
        words = [f"-D{define}" for define in (*defines, *options.cmake_extra_defines)]
        run(options.cmake_path, "-G", options.cmake_generator, "-S", Path(__file__).parent, "-B", folder, *words)
    if options.build or both:
        build = [options.cmake_path, "--build", folder]
        if options.parallel:
            build.append("--parallel")
        run(*build)
        if not options.skip_wheel:
            run(*build, "--target", "PyPackageBuild")


if __name__ == "__main__":
    main()
