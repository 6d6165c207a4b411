"""A released path, which forwards to `tensorglass.course.ticks`."""

import sys

import tensorglass.course.ticks

sys.modules[__name__] = tensorglass.course.ticks
