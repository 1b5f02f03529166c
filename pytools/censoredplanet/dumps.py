"""Files, folders, archives and URLs -> segments of whole lines. Nothing is unpacked to disk."""

import codecs
import io
import os
import re
import sys
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from pytools.censoredplanet.account import Account
from pytools.censoredplanet.download import is_url, opened_url, without_secrets
from pytools.censoredplanet.origin import Origin, names_a_scan, printable
from pytools.censoredplanet.store import MARKER
from pytools.errors import InputError
from pytools.files import READ_ERRORS, decompressed

LONGEST_LINE = 16 << 20
PIECE_BYTES = 6 << 20

_HOPELESS_LINE = 16 * LONGEST_LINE
_HEAD_BYTES = 1 << 16
_LONGEST_TAR_HEADER = 1 << 20
_DEEPEST_ARCHIVE = 2
_FAULTS: tuple[Any, ...] = (EOFError, tarfile.TarError, *READ_ERRORS)
_JSON_NAME = re.compile(r"\.(?:jsonl?|ndjson)(?:\.\w+)?$")
_ARCHIVE_NAME = re.compile(r"\.(?:tar|tgz)(?:\.\w+)?$")
_JSON_LINE = re.compile(rb'^[ \t]*\{[ \t]*"', re.MULTILINE)
#: Satellite v1 keeps the stages of its processing, whose lines repeat its results.
_INTERMEDIATE = {"answers", "answers_raw", "answers_ip"}


class Segment(NamedTuple):
    origin: Origin
    first_line: int
    content: bytes


class Dump(NamedTuple):
    """A file or URL. One that the user `named` must hold data, while a folder may hold other files too."""

    location: str
    named: bool = True

    @property
    def name(self) -> str:
        return printable(without_secrets(self.location) if is_url(self.location) else self.location)


def find_scans(inputs: Sequence[str], account: Account) -> list[list[Dump]]:
    """The inputs in groups that are stored together: each archive alone, loose files by their folder."""
    scans: dict[str, dict[str, Dump]] = {}
    for name in inputs:
        dumps = list(_walk(name)) if Path(name).is_dir() else [Dump(name)]
        if not dumps:
            account.failures.append(f"{name}: holds no files")
        for dump in dumps:
            place = dump.location if is_url(dump.location) else os.path.realpath(dump.location)
            folder, _, file = (dump.name if is_url(place) else place).rpartition("/")
            alone = _ARCHIVE_NAME.search(file) or names_a_scan(file)
            scans.setdefault(place if alone else _above_countries(folder), {}).setdefault(place, dump)
    return [list(scan.values()) for scan in scans.values()]


def read_segments(dump: Dump, account: Account) -> Iterator[Segment]:
    """All the lines of a dump. One that breaks off raises an InputError that says how far it got."""
    reader = _Reader(account)
    path = dump.name if is_url(dump.location) else str(Path(dump.location).absolute())
    try:
        with _opened(dump.location) as raw:
            yield from reader.file(raw, Origin.of(dump.name, path), path, named=dump.named)
    except _FAULTS as error:
        if isinstance(error, OSError) and error.strerror and reader.reached is None:
            raise InputError(f"{dump.name}: {error.strerror}") from error
        fault = "cut off" if isinstance(error, EOFError) else f"damaged ({error})"
        raise InputError(f"{dump.name}: {fault} {reader.reached or 'before its first line'}") from error
    if dump.named and reader.reached is None:
        raise InputError(f"{dump.name}: holds no Censored Planet data (JSON lines, or a tar archive of them)")


def pieces(segments: Iterable[Segment]) -> Iterator[list[Segment]]:
    """Small segments packed together, so that each piece is worth a worker's while."""
    piece, size = [], 0
    for segment in segments:
        piece.append(segment)
        size += len(segment.content)
        if size >= PIECE_BYTES // 2:
            yield piece
            piece, size = [], 0
    if piece:
        yield piece


def _walk(top: str) -> Iterator[Dump]:
    seen = set()
    for folder, below, files in os.walk(top, onerror=_raise, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or (MARKER in files and "probes" in below):  # a loop of links, or our own output
            below.clear()
            continue
        seen.add(real)
        below[:] = sorted(name for name in below if not name.startswith("."))
        paths = (Path(folder, name) for name in sorted(files) if not name.startswith("."))
        yield from (Dump(str(path), named=False) for path in paths if path.is_file() or not path.exists())


def _raise(error: OSError) -> None:
    raise error


def _above_countries(folder: str) -> str:
    return re.sub(r"/country=[^/]*$", "", folder)


def _opened(location: str) -> AbstractContextManager[Any]:
    if location == "-":
        return nullcontext(sys.stdin.buffer)
    return opened_url(location) if is_url(location) else Path(location).open("rb")


class _Reader:
    def __init__(self, account: Account) -> None:
        self.account = account
        self.reached: str | None = None

    def file(self, raw: Any, origin: Origin, path: str, named: bool, depth: int = 0) -> Iterator[Segment]:
        stream = decompressed(raw)
        head, fault = _read_until_fault(stream, _HEAD_BYTES)
        if fault is not None:
            if len(head) < tarfile.BLOCKSIZE:
                raise fault
            stream = io.BufferedReader(_Broken(fault))
        if head[257:262] == b"ustar" and b"\0" in head[:257] and depth < _DEEPEST_ARCHIVE:
            yield from self._archive(_Tape(head, stream), origin, path, depth)
        elif head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and _JSON_NAME.search(path):
            raise InputError(f"{origin.file}: saved as UTF-16, and dumps are UTF-8")
        elif not head or (origin.stem in _INTERMEDIATE and not named):
            self.account.skipped_files.append(origin.file)
        elif _JSON_NAME.search(path) or _JSON_LINE.search(head.removeprefix(codecs.BOM_UTF8)):
            yield from self._lines(head.removeprefix(codecs.BOM_UTF8), stream, origin)
        elif fault is not None:
            raise fault
        elif _ARCHIVE_NAME.search(path):
            raise InputError(f"{origin.file}: not a tar archive, or cut off within its first header")
        else:
            self.account.skipped_files.append(origin.file)

    def _archive(self, tape: "_Tape", origin: Origin, path: str, depth: int) -> Iterator[Segment]:
        with tarfile.open(fileobj=tape, mode="r:", tarinfo=_StrictHeader) as archive:  # type: ignore[call-overload]
            while member := archive.next():
                archive.members.clear()
                if member.isfile() and not member.name.rpartition("/")[2].startswith("."):
                    if member.issparse():
                        raise tarfile.ReadError("a sparse member")
                    inner = f"{path}/{member.name}"
                    place = Origin.of(f"{origin.file}/{member.name.removeprefix('./')}", inner)
                    content = io.BufferedReader(_Member(tape, member.size))
                    yield from self.file(content, place, inner, False, depth + 1)
        while tape.stream.read(PIECE_BYTES):  # the checksum comes last
            pass

    def _lines(self, rest: bytes, stream: Any, origin: Origin) -> Iterator[Segment]:
        line = 1
        while True:
            block, fault = _read_until_fault(stream, PIECE_BYTES)
            content = rest + block
            lines = content.count(b"\n")
            self.reached = f"after line {line - 1 + lines:,} of {origin.file.rpartition('/')[2]}"
            if fault is not None:
                raise fault
            if not block:
                if content:
                    yield Segment(origin, line, content)
                return
            if not 0 <= content.find(b"\n") <= LONGEST_LINE and len(content) > LONGEST_LINE:
                self.account.bad_line(origin.file, line, f"longer than the limit of {LONGEST_LINE >> 20} MiB")
                content = _after_line(content, stream, f"{origin.file}:{line}")
                line, lines = line + 1, content.count(b"\n")
            end = content.rfind(b"\n") + 1
            if end:
                yield Segment(origin, line, content[:end])
            line += lines
            rest = content[end:]


def _read_until_fault(stream: Any, enough: int) -> tuple[bytes, Exception | None]:
    """About `enough` bytes. A single large read would lose what came before a fault."""
    blocks, size = [], 0
    try:
        while size < enough and (block := stream.read1(enough // 64)):
            blocks.append(block)
            size += len(block)
    except _FAULTS as fault:
        return b"".join(blocks), fault
    return b"".join(blocks), None


def _after_line(content: bytes, stream: Any, place: str) -> bytes:
    passed = 0
    while content and b"\n" not in content:
        passed += len(content)
        if passed > _HOPELESS_LINE:
            raise InputError(
                f"{place}: a line of over {_HOPELESS_LINE >> 20} MiB (the limit is {LONGEST_LINE >> 20})"
            )
        content = stream.read(PIECE_BYTES)
    return content.partition(b"\n")[2]


class _Tape:
    """A stream that only moves forward, with its first bytes put back, for `tarfile` to read headers."""

    def __init__(self, head: bytes, stream: Any) -> None:
        self.head, self.stream, self.position = io.BytesIO(head), stream, 0

    def take(self, most: int) -> bytes:
        """At least one byte, as an archive must go on until its end mark."""
        block = self.head.read(most) or self.stream.read1(most)
        if not block:
            raise EOFError
        self.position += len(block)
        return block

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LONGEST_TAR_HEADER:
            raise tarfile.ReadError("an oversized header")
        block = b""
        while len(block) < size:
            block += self.take(size - len(block))
        return block

    def tell(self) -> int:
        return self.position

    def seek(self, position: int) -> None:
        if position < self.position:
            raise tarfile.ReadError("a header that points backwards")
        while self.position < position:
            self.take(min(position - self.position, PIECE_BYTES))


class _Member(io.RawIOBase):
    def __init__(self, tape: _Tape, size: int) -> None:
        self.tape, self.left = tape, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self.tape.take(min(len(buffer), self.left)) if self.left > 0 else b""
        buffer[: len(block)] = block
        self.left -= len(block)
        return len(block)


class _Broken(io.RawIOBase):
    """Holds back a fault until the lines before it have been counted."""

    def __init__(self, fault: Exception) -> None:
        self.fault = fault

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        raise self.fault


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` takes a damaged header for the end of the archive, which would lose the rest in silence."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_StrictHeader":
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except (tarfile.HeaderError, ValueError, IndexError, RecursionError) as error:
            raise tarfile.ReadError(f"a bad tar header: {error}") from error
