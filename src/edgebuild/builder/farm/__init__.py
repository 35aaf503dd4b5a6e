"""More than one machine: ccache's remote storage and distcc. A part that fails slows a build, and no more."""
