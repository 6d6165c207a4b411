"""A released path, which forwards to `tensorglass.bench`."""

import sys

import tensorglass.bench

sys.modules[__name__] = tensorglass.bench
