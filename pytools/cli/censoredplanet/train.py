"""`pytools censoredplanet train` and `embed`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pytools.cli.console import emit, progress, say
from pytools.cli.options import Format, Output, Seed
from pytools.errors import InputError, UsageError


class Kind(StrEnum):
    PAGE = "page"
    E2ECD = "e2ecd"
    DENSENET = "densenet"


def _positive(rate: float | None) -> float | None:
    if rate is not None and not 0 < rate <= 1:
        raise typer.BadParameter("must be above 0, and at most 1")
    return rate


Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="INPUT...", help="Ingested folders, or labelled pages: block/, not-block/, *.jsonl."
    ),
]
Background = Annotated[
    list[Path] | None, typer.Option(metavar="PATH", help="More input, for training only. Repeatable.")
]
SignatureFolder = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A copy of the signatures. Default: the cache."),
]
Epochs = Annotated[
    int | None, typer.Option(min=1, help="Most epochs. Default: 10 for e2ecd's autoencoder, 5 for densenet.")
]
MaxTokens = Annotated[
    int | None,
    typer.Option(min=1, max=6254, help="Tokens read of a record. Default: 512 for e2ecd, 6254 for densenet."),
]
LearningRate = Annotated[
    float | None,
    typer.Option(
        callback=_positive, help="The classifier's highest rate. Default: 1e-3 for e2ecd, 1e-4 for densenet."
    ),
]
Pretrained = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="XLM-R's tokenizer.json and DenseNet's model.safetensors. Default: download them."
    ),
]


def train(
    inputs: Inputs,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The model folder to write.")],
    kind: Annotated[Kind, typer.Option(help="The page model, or one of the paper's networks.")] = Kind.PAGE,
    background: Background = None,
    signatures: SignatureFolder = None,
    epochs: Epochs = None,
    max_tokens: MaxTokens = None,
    learning_rate: LearningRate = None,
    pretrained: Pretrained = None,
    seed: Seed = 0,
) -> None:
    """Train a model that tells block pages from other replies."""
    from pytools.censoredplanet.learning import evaluation
    from pytools.censoredplanet.learning.inputs import account, read_records, signatures_for
    from pytools.censoredplanet.learning.settings import Settings
    from pytools.censoredplanet.learning.splits import Splitter

    if output.exists() and not output.is_dir():
        raise UsageError(f"{output}: a file, where the model's folder should go")
    known = signatures_for(signatures)
    records, left_out = read_records(inputs, background or ())
    for line in account(records, left_out):
        say(line)
    evaluation.need_both_classes(records)
    with progress() as status:
        settings = Settings(seed, epochs, max_tokens, learning_rate, pretrained, status)
        model = evaluation.train(kind.value, Splitter(records, seed), known, settings)
    model.save(output)
    for rates in model.card.rates:
        say(
            f"{rates.method}: found {rates.found:,} of {rates.block:,} block pages, "
            f"with false alarms on {rates.false_alarms:,} of {rates.not_block:,} others"
        )
    say(f"wrote {output}" + ("" if model.card.rates else ", untested: the input is too small to split"))


def embed(
    inputs: Inputs,
    model: Annotated[Path, typer.Option(metavar="DIR", help="A model of kind e2ecd.")],
    form: Format = None,
    output: Output = None,
) -> None:
    """Export the 96 latent features of each record."""
    from pytools.censoredplanet.learning.embeddings import embeddings
    from pytools.censoredplanet.learning.inputs import account, read_records
    from pytools.censoredplanet.learning.kinds import load_model

    loaded = load_model(model)
    records, left_out = read_records(inputs)
    if not len(records):
        raise InputError("the input has no failed test probe and no fetched page")
    emit(embeddings(loaded, records), form, output)
    for line in account(records, left_out):
        say(line)
