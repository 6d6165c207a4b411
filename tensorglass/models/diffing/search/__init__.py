"""Finds a model's first wrong tensor. docs/debugging.md describes the method."""
