"""The machine that a wheel is for."""
