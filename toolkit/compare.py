"""A released path, which forwards to `tensorglass.compare`."""

import sys

import tensorglass.compare

sys.modules[__name__] = tensorglass.compare
