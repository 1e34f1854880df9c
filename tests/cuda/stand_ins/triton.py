"""Stands in for Triton in a rehearsal, which only looks for it."""
