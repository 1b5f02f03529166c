"""`pytools evaluate`"""

from typing import Annotated

import typer

from pytools.cli.console import check_outputs, emit, progress, say
from pytools.cli.options import Alpha, Background, Form, Format, Inputs, Labels, Output, Report, Seed, Target
from pytools.errors import UsageError

_KINDS = (
    "xgboost, xgboost-conn, tree-entropy, tree-header, tree-timing, tree-entropy-header, hand-tuned, "
    "cnn-sirinam, cnn-rimmer or sdae"
)


def evaluate(
    inputs: Inputs,
    labels: Labels,
    target: Target,
    kind: Annotated[list[str] | None, typer.Option(help=f"{_KINDS}. Repeatable. Default: xgboost.")] = None,
    length: Annotated[
        list[int] | None,
        typer.Option(min=1, max=5000, help="A network's input length. Repeatable. Default: 500."),
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="A network's epochs. Default: its authors'.")
    ] = None,
    trials: Annotated[int, typer.Option(min=1, max=1000, help="Splits to take the mean of.")] = 10,
    base_rate: Annotated[
        float, typer.Option(help="Benign flows for each one of the target, in precision and F1.")
    ] = 1000,
    alpha: Alpha = 1e-6,
    background: Background = None,
    seed: Seed = 0,
    form: Format = None,
    output: Output = None,
    report: Report = None,
) -> None:
    """Measure kinds of classifier, and the host rules, on labelled traffic."""
    check_outputs([output, report], [*inputs, labels, *(background or [])])
    if not 0 < base_rate < float("inf"):
        raise UsageError("--base-rate must be a number above 0")

    from pytools.study.evaluation.comparison import candidates_of, compare
    from pytools.study.evaluation.results import notes_of, result_table
    from pytools.study.evaluation.sections import sections
    from pytools.study.evaluation.trials import Method

    candidates = candidates_of(kind or [], length or [], epochs)
    account: list[str] = []
    with progress() as status:
        method = Method(trials, alpha, seed, status)
        results = compare(inputs, labels, target, background or [], candidates, method, account.append)
    if output is None and form in (None, Form.TABLE):
        for number, (heading, table) in enumerate(sections(results, base_rate).items()):
            print(f"\n{heading}" if number else heading, flush=True)
            emit(table, form, None)
    else:
        emit(result_table(results, base_rate), form, output)
    for line in account + notes_of(results):
        say(line)
    if report is not None:
        from pytools.report.evaluation import evaluation_page

        evaluation_page(results, target, base_rate, method, account).write(report)
