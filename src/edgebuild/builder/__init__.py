"""Carrying out one build spec."""
