"""The SQLite file: its format, its lock, and its failures as one-line errors."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from pytools.errors import InputError

FORMAT = 1
_APPLICATION = int.from_bytes(b"PYTH")
_PATIENCE = 30  # seconds
#: `scorer` is the digest of the models and local networks that a row was made with.
_TABLES = (
    "settings (name TEXT PRIMARY KEY, value BLOB)",
    "identities (scorer TEXT, hour INTEGER, shape INTEGER, sorted BLOB, PRIMARY KEY (scorer, hour, shape))",
    "counts (scorer TEXT, hour INTEGER, parquet BLOB)",
    """files (scorer TEXT, path BLOB, size INTEGER, stamp TEXT, content TEXT, summary BLOB,
              PRIMARY KEY (scorer, path))""",
    "reported (parquet BLOB)",
)


@contextmanager
def opened(path: Path, create: bool) -> Iterator[sqlite3.Connection]:
    """The state, locked until the block ends, and in a transaction that the caller commits."""
    if create and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
    path.stat()
    try:
        with closing(sqlite3.connect(path, _PATIENCE, isolation_level=None)) as database:
            database.execute("BEGIN EXCLUSIVE")
            database.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the lock past a commit
            _check(database, path, create)
            yield database
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise InputError(
                f"{path}: another run is using the state file; try again when it ends"
            ) from error
        raise InputError(f"{path}: cannot use the state file: {error}") from error


def _check(database: sqlite3.Connection, path: Path, create: bool) -> None:
    query = "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
    application, version, tables = database.execute(query).fetchone()
    if not tables and create:
        for table in _TABLES:
            database.execute(f"CREATE TABLE {table}")
        database.execute(f"PRAGMA application_id = {_APPLICATION}")
        database.execute(f"PRAGMA user_version = {FORMAT}")
        store(database, key=secrets.randbits(63))
    elif not tables:
        raise InputError(f"{path}: the state file holds nothing yet")
    elif application != _APPLICATION:
        raise InputError(f"{path}: not a pytools state file")
    elif version > FORMAT:
        raise InputError(f"{path}: the state file has format {version}, from a newer pytools")


def settings(database: sqlite3.Connection) -> dict[str, Any]:
    return {
        name: msgspec.json.decode(checked(value))
        for name, value in database.execute("SELECT * FROM settings")
    }


def store(database: sqlite3.Connection, **values: object) -> None:
    rows = [(name, sealed(msgspec.json.encode(value))) for name, value in values.items()]
    database.executemany("REPLACE INTO settings VALUES (?, ?)", rows)


def sealed(data: bytes) -> bytes:
    """With a checksum, since SQLite does not notice damage inside a value."""
    return xxhash.xxh3_64_digest(data) + data


def checked(value: object) -> bytes:
    if not isinstance(value, bytes) or xxhash.xxh3_64_digest(data := value[8:]) != value[:8]:
        raise sqlite3.DatabaseError("it is damaged")
    return data
