import json

import numpy as np
import polars as pl
import pytest

from pytools import classify_hosts
from pytools.study.rates import rate_of
from pytools.study.splits import folds_of
from tests.logs import BRIDGES, DEMO, LABELS, ROOT, servers, written

CORPUS = ROOT / "pcaps" / "corpus"


def test_a_trained_model_finds_bridges_that_it_never_saw(cli, tmp_path):
    cli("train", CORPUS, "--labels", CORPUS / "labels.csv", "--target", "obfs4", "-o", tmp_path / "m")
    found = classify_hosts(DEMO, models=tmp_path / "m").query("verdict == 'obfuscated'")
    assert servers(found.to_dict("records")) == BRIDGES


def test_a_conn_log_trains_a_conn_model_and_few_servers_are_split_by_time(cli, tmp_path):
    done = cli("train", "-", "--labels", LABELS, "--target", "obfs4", "-o", tmp_path, input=written("conn"))
    assert json.loads((tmp_path / "card.json").read_text())["kind"] == "xgboost-conn"
    assert "the target by time" in done.stderr


def test_an_unknown_target_is_told_the_known_ones(cli, tmp_path):
    assert (
        "it has obfs4"
        in cli("train", DEMO, "--labels", LABELS, "--target", "x", "-o", tmp_path, status=1).stderr
    )


def test_no_server_straddles_folds():
    groups = np.random.default_rng(0).integers(40, size=999)
    flows = pl.DataFrame({"group": groups.astype(str), "positive": groups < 10, "background": groups > 30})
    folded = flows.with_columns(fold=folds_of(flows, seed=1)[0])
    assert folded.n_unique(["group", "fold"]) == 40 and folded.n_unique(["positive", "fold"]) == 10


def test_intervals_widen_when_errors_cluster():
    hits = np.arange(1000) < 10
    spread, clustered = (rate_of(hits, pl.Series(s)) for s in (np.arange(1000) % 100, np.arange(1000) // 10))
    assert (spread.low, spread.high) == pytest.approx((0.0048, 0.0183), abs=1e-4)  # Clopper and Pearson's
    assert clustered.high > 0.05
