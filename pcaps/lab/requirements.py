"""What recording needs, checked before anything starts."""

import os
import shutil
import subprocess
from pathlib import Path

from pcaps.lab.net.host import LabError

PACKAGES = Path(__file__).with_name("packages.txt")


def check_requirements() -> None:
    if not shutil.which("dpkg-query"):
        raise LabError("recording needs Debian's packages; see docs/lab.md")
    if os.geteuid() != 0:
        raise LabError("recording needs root, to make network namespaces")
    wanted = PACKAGES.read_text().split()
    query = ["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n", *wanted]
    states = subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
    if missing := [name for name in wanted if f"{name} installed" not in states]:
        raise LabError(f"first run: apt-get install --no-install-recommends {' '.join(missing)}")
