"""Whether the Debian packages that a recording needs are installed."""

import shutil
import subprocess
from pathlib import Path


def what_is_missing(packages: Path) -> str | None:
    """In words, for a file that lists packages."""
    if not shutil.which("dpkg-query"):
        return f"this needs Debian, with the packages in {packages}"
    wanted = packages.read_text().split()
    query = ["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n", *wanted]
    states = subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
    missing = [name for name in wanted if f"{name} installed" not in states]
    return f"first run: apt-get install --no-install-recommends {' '.join(missing)}" if missing else None
