"""Inputs that are large, or too large. bench/limits runs this package."""
