"""A folder remembers the signatures and model that judged it, so that a later run without options loses no verdict."""

from pathlib import Path

import msgspec

from pytools.censoredplanet.judge import Judge
from pytools.censoredplanet.learning.page_model import PageModel
from pytools.censoredplanet.signature_cache import cached_signatures
from pytools.censoredplanet.signatures import Signature, Signatures
from pytools.errors import InputError
from pytools.files import shipped, written_whole

_SIGNATURES = "kept-signatures.json"
_MODEL = "kept-model"


class _Kept(msgspec.Struct):
    named: bool = False
    blockpages: list[Signature] = []
    false_positives: list[Signature] = []


def kept_signatures(folder: Path) -> Signatures:
    kept = _read(folder)
    return Signatures(kept.blockpages, kept.false_positives)


def chosen_judge(folder: Path, signatures: Signatures | None, model: PageModel | None) -> Judge:
    """What is named now; else what was named before; else the cache, and the shipped model."""
    named = signatures is not None or _read(folder).named
    if signatures is None:
        signatures = (None if named else cached_signatures()) or kept_signatures(folder)
    with written_whole(folder / _SIGNATURES) as scratch:
        scratch.write_bytes(
            msgspec.json.encode(_Kept(named, signatures.blockpages, signatures.false_positives))
        )
    if model is not None:
        model.save(folder / _MODEL)
    elif (folder / _MODEL).is_dir():
        model = PageModel.load(folder / _MODEL)
    elif (shipped("models") / "blockpage").is_dir():
        model = PageModel.load()
    return Judge(signatures, model)


def _read(folder: Path) -> _Kept:
    try:
        return msgspec.json.decode((folder / _SIGNATURES).read_bytes(), type=_Kept)
    except FileNotFoundError:
        return _Kept()
    except ValueError as error:
        raise InputError(f"{folder / _SIGNATURES}: damaged ({error})") from error
