"""The course's cases refuse every small change to a solution, but those listed as harmless."""

from dataclasses import replace

import pytest

from tensorglass.course.mutants import mutants_of, passes, survivors
from tensorglass.course.source import exercises

FUNCTIONS = [task for task in exercises().values() if task.kind != "predict"]
each = pytest.mark.parametrize("task", FUNCTIONS, ids=lambda task: task.name)


def test_every_function_exercise_generates_its_cases():
    assert [task.name for task in FUNCTIONS if not task.generate] == []


@pytest.mark.slow
@each
def test_only_the_harmless_mutants_survive(task):
    assert len(mutants_of(task)) >= 2
    assert {mutant.name for mutant in survivors(task)} == {name for name, _ in task.harmless}


@pytest.mark.slow
@each
def test_a_harmless_mutant_passes_five_times_as_many_cases(task):
    harder, harmless = replace(task, tries=5 * task.tries), dict(task.harmless)
    listed = [mutant for mutant in mutants_of(task) if mutant.name in harmless]
    assert [mutant.name for mutant in listed if not passes(harder, mutant.code)] == []
    assert all(harmless.values())
