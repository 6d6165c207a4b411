"""A released path, which pickles of `Outputs` name."""

from toolkit.inference.outputs import Outputs

__all__ = ["Outputs"]
