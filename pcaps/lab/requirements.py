"""What recording needs, checked before anything starts."""

import os
from pathlib import Path

from pcaps.debian import what_is_missing
from pcaps.lab.net.host import LabError

PACKAGES = Path(__file__).with_name("packages.txt")


def check_requirements() -> None:
    if os.geteuid() != 0:
        raise LabError("recording needs root, to make network namespaces")
    if problem := what_is_missing(PACKAGES):
        raise LabError(problem)
