"""A released path, which pickles of `Model` name."""

from toolkit.inference.model import Model

__all__ = ["Model"]
