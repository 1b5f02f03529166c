"""The mean of a kind's trials, and the tables that show it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import polars as pl

from pytools.classifiers.card import Rate
from pytools.hosts.rules import RULES
from pytools.study.evaluation.metrics import Estimate, f1, over_trials, precision
from pytools.study.evaluation.replay import tally
from pytools.study.evaluation.sampling import TRAINING_FLOWS, VALIDATION_FLOWS
from pytools.study.evaluation.trials import TAILS, Candidate, Trial
from pytools.study.rates import rate_of

FPR_PARTS = {
    "fpr_open_world": "open world",
    **{f"fpr_tail_{rank}": f"rank > {rank}" for rank in TAILS},
    "fpr_background": "background",
}


@dataclass(frozen=True)
class Result:
    candidate: Candidate
    proto: str
    trials: list[Trial]

    def rate(self, name: str) -> Estimate | None:
        """Over the trials that have such flows."""
        return over_trials([trial.rates[name] for trial in self.trials if name in trial.rates])

    def precision(self, base_rate: float) -> Estimate:
        return self._from_rates(precision, base_rate, "")

    def f1(self, base_rate: float, on: str = "") -> Estimate:
        """`on` may be `validation_`."""
        return self._from_rates(f1, base_rate, on)

    def _from_rates(
        self, figure: Callable[[float, float, float], np.ndarray], base_rate: float, on: str
    ) -> Estimate:
        tpr, fpr = self.rate(f"{on}tpr"), self.rate(f"{on}fpr")
        assert tpr and fpr
        ends = ((tpr.mean, fpr.mean), (tpr.low, fpr.high), (tpr.high, fpr.low))
        return Estimate(*(float(figure(*pair, base_rate)) for pair in ends))

    def mean(self, figure: Callable[[Trial], float]) -> float:
        return float(np.mean([figure(trial) for trial in self.trials]))

    @functools.cached_property
    def sizes(self) -> dict[str, int]:
        return (
            pl.DataFrame([trial.sizes for trial in self.trials])
            .mean()
            .select(pl.all().round().cast(int))
            .row(0, named=True)
        )

    @property
    def enough(self) -> int | None:
        """Algorithm 1's number of flows, in the median trial of those in which it decides."""
        counts = [trial.enough for trial in self.trials if trial.enough]
        return round(np.median(counts)) if counts else None

    @property
    def speed(self) -> dict[str, float]:
        """Of the median trial."""
        return {
            "train_seconds": round(float(np.median([trial.train_seconds for trial in self.trials])), 3),
            "flows_per_second": round(np.median([trial.flows_per_second for trial in self.trials])),
        }

    def servers(self, rule: str) -> dict[str, float | None]:
        return pl.concat(tally(trial.verdicts[rule]) for trial in self.trials).mean().row(0, named=True)

    def server_error(self, rule: str) -> Estimate | None:
        """The share of decided servers whose first verdict is wrong."""
        rates: list[Rate] = []
        for trial in self.trials:
            if len(decided := trial.verdicts[rule].filter(pl.col("verdict") != 0)):
                wrong = (decided["verdict"] > 0) != decided["target"]
                rates.append(rate_of(wrong.to_numpy(), pl.int_range(len(wrong), eager=True)))
        return over_trials(rates)

    @property
    def notes(self) -> list[str]:
        """Where the data fall short of the paper's method."""
        sizes, notes = self.sizes, list(dict.fromkeys(note for trial in self.trials for note in trial.notes))
        trained, validated = (
            (sizes["training_positives"], sizes["training_negatives"]),
            sizes["validation_negatives"],
        )
        if min(trained) < TRAINING_FLOWS:
            notes.append(
                f"scaled down: {trained[0]:,} target and {trained[1]:,} benign training flows; "
                f"the paper has {TRAINING_FLOWS:,} of each"
            )
        if validated < VALIDATION_FLOWS:
            notes.append(
                f"scaled down: {validated:,} benign validation flows; the paper has {VALIDATION_FLOWS:,}"
            )
        return notes

    def row(self, base_rate: float) -> dict[str, object]:
        row: dict[str, object] = {
            "kind": self.candidate.name,
            "length": self.candidate.length,
            "proto": self.proto,
        }
        row |= (
            _columns("tpr", self.rate("tpr"))
            | _columns("fpr", self.rate("fpr"))
            | {"base_rate": float(base_rate)}
        )
        row |= _columns("precision", self.precision(base_rate)) | _columns("f1", self.f1(base_rate))
        row |= {"precision_balanced": self.precision(1).mean, "f1_balanced": self.f1(1).mean}
        for name in (*FPR_PARTS, "validation_tpr", "validation_fpr"):
            row |= _columns(name, self.rate(name))
        for rule in RULES:
            row |= {f"{rule}_{name}": value for name, value in self.servers(rule).items()}
            row |= _columns(f"{rule}_error", self.server_error(rule))
        row |= {"threshold": self.mean(lambda trial: trial.threshold), "trials": len(self.trials)}
        return row | self.sizes | self.speed


def _columns(name: str, estimate: Estimate | None) -> dict[str, object]:
    values = asdict(estimate).values() if estimate else [None] * 3
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def result_table(results: Sequence[Result], base_rate: float) -> pl.DataFrame:
    """One row a kind, length and protocol."""
    table = pl.DataFrame([result.row(base_rate) for result in results], infer_schema_length=None)
    return table.cast({"length": pl.Int64}).cast({pl.Null: pl.Float64})


def labels_of(results: Sequence[Result]) -> list[str]:
    several = len({result.proto for result in results}) > 1
    return [f"{result.candidate}{f', {result.proto}' * several}" for result in results]


def notes_of(results: Sequence[Result]) -> list[str]:
    """Each once, naming the kinds unless it holds for all."""
    kinds: dict[str, list[str]] = {}
    for label, result in zip(labels_of(results), results, strict=True):
        for note in result.notes:
            kinds.setdefault(note, []).append(label)
    return [note if len(own) == len(results) else f"{note} ({'; '.join(own)})" for note, own in kinds.items()]
