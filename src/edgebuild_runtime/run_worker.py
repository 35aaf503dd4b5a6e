"""Starts the worker of the package that this file lies in, in a Python that has another copy of it or none.

The folder above stays off the path, since it may be the site-packages of another Python.
"""

import importlib
import importlib.util
import sys
from pathlib import Path

PACKAGE = "edgebuild_runtime"


def main() -> None:
    folder = Path(__file__).resolve().parent
    if str(folder) in sys.path:
        sys.path.remove(str(folder))
    spec = importlib.util.spec_from_file_location(PACKAGE, folder / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    package = sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    # The folder is not this Python's to write to.
    setting, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    spec.loader.exec_module(package)
    worker = importlib.import_module(f"{PACKAGE}.worker")
    sys.dont_write_bytecode = setting
    worker.main()


if __name__ == "__main__":
    main()
