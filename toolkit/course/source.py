"""A released path, which forwards to `tensorglass.course.source`."""

import sys

import tensorglass.course.source

sys.modules[__name__] = tensorglass.course.source
