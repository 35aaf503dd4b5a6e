"""What a release's smoke tests run: the worker of the edgebuild_runtime that is installed in it."""

from edgebuild_runtime.worker import main

if __name__ == "__main__":
    main()
