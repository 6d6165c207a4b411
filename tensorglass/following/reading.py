"""All that a flow's picture is made from."""

from typing import NamedTuple

from tensorglass.following.cautions import FlowWarning
from tensorglass.following.flow_colours import Bands
from tensorglass.following.naming import Naming
from tensorglass.following.runs import Followed


class Reading(NamedTuple):
    found: Followed
    naming: Naming
    warnings: list[FlowWarning]
    bands: Bands | None
