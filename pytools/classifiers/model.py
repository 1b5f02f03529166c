"""A flow model is a folder: `card.json` and the classifier's weights."""

import functools
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import xxhash

from pytools.classifiers.card import FORMAT, Card
from pytools.classifiers.kinds import KIND_NAMES, Classifier, kind_named
from pytools.errors import InputError, UsageError
from pytools.features.sets import FeatureSet
from pytools.files import shipped

DEFAULT_MODELS = ("obfs4", "obfs-star", "snowflake", "obfs4-conn")
_CARD = "card.json"


@dataclass(frozen=True)
class Model:
    card: Card
    classifier: Classifier
    digest: str = ""
    """Of everything in its folder that decides which flows are positive."""

    @functools.cached_property
    def features(self) -> FeatureSet:
        return kind_named(self.card.kind).features(self.card.proto, self.card.length)

    def save(self, folder: Path) -> None:
        """Make the folder whole, or replace a model that is there. Other files in it are kept."""
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".model-", dir=folder.resolve().parent) as scratch:
            fresh = Path(scratch, "model")
            fresh.mkdir()
            self.classifier.save(fresh)
            (fresh / _CARD).write_bytes(msgspec.json.format(msgspec.json.encode(self.card)) + b"\n")
            if not folder.exists():
                fresh.rename(folder)
                return
            (folder / _CARD).unlink(missing_ok=True)  # so that new weights never sit beside an old card
            for path in sorted(fresh.iterdir(), key=lambda path: path.name == _CARD):
                shutil.move(path, folder / path.name)


def load_model(name: str | Path) -> Model:
    """A model folder, or a shipped model by its name."""
    folder = Path(name)
    if not (folder / _CARD).exists() and str(name) in (known := _shipped_names()):
        folder = shipped("models") / name
    elif not (folder / _CARD).exists():
        raise InputError(f"{name}: neither a folder with a {_CARD} nor a shipped model ({', '.join(known)})")
    try:
        fields = msgspec.json.decode((folder / _CARD).read_text("utf-8-sig"), type=dict)
        if isinstance(version := fields.get("format"), int) and version > FORMAT:
            raise InputError(f"{folder}: the model has format {version}, from a newer pytools")
        card = msgspec.convert(fields, Card)
        if card.kind not in KIND_NAMES:
            raise ValueError(f"its kind '{card.kind}' is unknown")
        features = kind_named(card.kind).features(card.proto, card.length)
        if card.features != list(features.meanings):
            raise ValueError("its features are not those of its kind")
        classifier = kind_named(card.kind).load(folder, features)
        digest = xxhash.xxh3_128(
            repr((card.kind, card.target, card.proto, card.length, card.threshold)).encode()
        )
        for path in sorted([*folder.glob("*.json"), *folder.glob("*.safetensors")]):
            digest.update(b"" if path.name == _CARD else path.read_bytes())
    except (ValueError, OSError, msgspec.DecodeError) as error:
        raise InputError(f"{folder}: not a usable flow model: {error}") from error
    return Model(card, classifier, digest.hexdigest())


def load_models(names: Sequence[str | Path] | None) -> list[Model]:
    """The named models, or the default ones, in an order that does not depend on the call."""
    chosen = dict.fromkeys(names or [shipped("models") / name for name in DEFAULT_MODELS])
    models: dict[tuple[str, str, str], Model] = {}
    for name in chosen:
        model = load_model(name)
        if (
            models.setdefault((model.card.target, model.card.proto, model.features.evidence), model)
            is not model
        ):
            raise UsageError(f"{name}: a second model for {model.card.target}; run them one at a time")
    return [models[key] for key in sorted(models)]


def _shipped_names() -> list[str]:
    return sorted(
        path.parent.name for path in shipped("models").glob(f"*/{_CARD}") if path.parent.name != "blockpage"
    )
