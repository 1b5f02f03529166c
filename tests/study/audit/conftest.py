import polars as pl
import pytest

from pytools.files import shipped
from pytools.flows.account import Account
from pytools.study.audit.defences import parse_defences
from pytools.study.audit.run import Auditor
from pytools.study.audit.traffic import gather


@pytest.fixture(scope="session")
def corpus():
    """The corpus's TCP flows, thinned so that an audit takes a second or two."""
    files = sorted(shipped("pcaps/corpus").glob("*.parquet"))
    flows = pl.concat([pl.read_parquet(path) for path in files], how="diagonal_relaxed")
    kept = pl.int_range(pl.len()).over("server") < pl.when(label="benign").then(6).otherwise(14)
    return flows.filter(kept, proto="tcp").drop("^packet\\..*$").with_columns(pl.col("sizes").list.head(32))


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Write a table with a `label` column as a user's input and labels."""

    def save(flows):
        folder = tmp_path_factory.mktemp("audited")
        flows.drop("label").write_parquet(folder / "flows.parquet")
        labels = flows.select(ip="id.resp_h", port="id.resp_p", proto="proto", label="label")
        labels.unique().write_csv(folder / "labels.csv")
        return folder / "flows.parquet", folder / "labels.csv"

    return save


@pytest.fixture(scope="session")
def auditor(saved):
    def make(flows, target):
        table, labels = saved(flows)
        return Auditor(gather([table], labels, target, [], Account()), target)

    return make


@pytest.fixture(scope="session")
def audit(auditor):
    return lambda flows, target, *defences: auditor(flows, target).audit(parse_defences(defences))


@pytest.fixture(scope="session")
def obfs4(auditor, corpus):
    return auditor(corpus, "obfs4")
