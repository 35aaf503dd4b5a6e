"""One module for each group of tasks. Each passes its flags to `edgebuild.api`, and shows the result."""
