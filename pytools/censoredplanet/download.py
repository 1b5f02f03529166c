"""Streaming a URL."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from pytools.errors import InputError

_PATIENCE = 60  # seconds of silence


def is_url(name: str) -> bool:
    return name.startswith(("https://", "http://"))


def without_secrets(url: str) -> str:
    """A download link may carry a password or a signed token, which belong in no table or message."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InputError(f"not a URL ({error})") from error
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


@contextmanager
def opened_url(url: str) -> Iterator[io.BufferedReader]:
    """The body as a stream. Like a cut-off archive, a transfer that breaks off raises EOFError."""
    import requests
    import urllib3

    try:
        response = requests.get(url, stream=True, timeout=_PATIENCE)
    except requests.RequestException as error:
        raise InputError(f"{without_secrets(url)}: cannot be fetched ({type(error).__name__})") from error
    with response:
        if response.status_code != 200:
            raise InputError(f"{without_secrets(url)}: the server answered {response.status_code}")
        response.raw.decode_content = True
        response.raw.auto_close = False
        try:
            yield io.BufferedReader(response.raw)
        except urllib3.exceptions.HTTPError as error:
            raise EOFError from error
