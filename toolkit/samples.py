"""A released path, which forwards to `tensorglass.samples`."""

import sys

import tensorglass.samples

sys.modules[__name__] = tensorglass.samples
