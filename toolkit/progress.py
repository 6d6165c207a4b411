"""A progress bar for work that turns out to be long."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], what: str, unit: str) -> Iterable[Item]:
    # A notebook shows stderr as a red band, which stays after the bar has gone.
    stream = sys.stdout if type(sys.stdout).__module__.startswith("ipykernel") else sys.stderr
    return tqdm(items, what, unit=f" {unit}", delay=1, leave=False, file=stream)
