"""The course: its lessons, the checks on their exercises, and the marks.

A lesson is one Markdown file in `lessons/`. Read `source.py` first: it parses one into prose, code
and exercises, and `notebooks.py` makes notebooks of those.

An answer is judged by running it beside the solution. `cases.py` makes the inputs, `outcomes.py`
runs a function on them under `watchdog.py`, `answer_key.py` compares the two, and `judging.py`
words the verdict. `mutants.py` shows that the cases catch wrong answers, and `authoring.py` puts an
instructor's lesson through all of this. `grading.py` marks notebooks that were handed in.

The modules are private. The public names are `tk.check`, and the two that notebooks import:
`source.adopt` and `progress.progress`.
"""
