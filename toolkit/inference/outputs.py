"""Where the first release kept `Outputs`. Its pickles still look here."""

from toolkit.models.outputs import Outputs

__all__ = ["Outputs"]
