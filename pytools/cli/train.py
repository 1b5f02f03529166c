"""`pytools train`"""

from pathlib import Path
from typing import Annotated

import typer

from pytools.cli.console import progress, say
from pytools.cli.options import Background, Inputs, Labels, Seed, Target
from pytools.errors import UsageError


def train(
    inputs: Inputs,
    labels: Labels,
    target: Target,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The model folder to write.")],
    kind: Annotated[
        str, typer.Option(help="The kind of classifier; xgboost-conn for stock conn logs.")
    ] = "xgboost",
    length: Annotated[int | None, typer.Option(min=1, max=5000, help="A network's input length.")] = None,
    background: Background = None,
    seed: Seed = 0,
) -> None:
    """Train a flow model on labelled traffic."""
    from pytools.classifiers.kinds import kind_named
    from pytools.flows.account import Account
    from pytools.study.labelled import judged_by, protocol_of, read_labelled
    from pytools.study.training import Trainer

    if length and not kind_named(kind).slow:
        raise UsageError(f"--length is for networks, and {kind} is none")
    account, depth = Account(), kind_named(kind).features("tcp", length).depth
    with progress() as status:
        flows = read_labelled(inputs, labels, target, background or [], depth, account, status)
        if kind == "xgboost" and "sizes" not in flows.columns:
            kind = "xgboost-conn"
        proto = protocol_of(flows, target)
        judged = judged_by(kind_named(kind).features(proto, length), flows, proto, account)
        for line in account.damage() + account.lines("judged"):
            say(line)
        model, _ = Trainer(kind, length, seed, status).train(judged, target)
    model.save(output)
    for name, rate in model.card.measured.items():
        say(
            f"{name} {rate.share:.4f} ({rate.positives:,} of {rate.flows:,} flows; "
            f"95% interval {rate.low:.4f} to {rate.high:.4f})"
        )
    say(f"measured by {model.card.split}; wrote the {kind} model to {output}")
