"""Source builds for NVIDIA Jetson. `edgebuild.api` is the public interface; all other modules are private."""

__version__ = "0.1.0"
