import pytest

from tests.censoredplanet.builders import written
from tests.censoredplanet.learning.samples import labelled_lines


@pytest.fixture(scope="session")
def pages(tmp_path_factory):
    """Ten families of each class."""
    return written(tmp_path_factory.mktemp("labelled") / "pages.jsonl", labelled_lines())
