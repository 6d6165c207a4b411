"""A released path, which forwards to `tensorglass.explore`."""

import sys

import tensorglass.explore

sys.modules[__name__] = tensorglass.explore
