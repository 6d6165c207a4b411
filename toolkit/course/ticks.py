"""A released path, which forwards to `tensorglass.course.progress`."""

import sys

import tensorglass.course.progress

sys.modules[__name__] = tensorglass.course.progress
