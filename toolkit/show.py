"""A released path, which forwards to `tensorglass.show`."""

import sys

import tensorglass.show

sys.modules[__name__] = tensorglass.show
