"""A released path, which forwards to `tensorglass.cli`."""

import sys

import tensorglass.cli

sys.modules[__name__] = tensorglass.cli
