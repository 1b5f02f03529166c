import itertools

import numpy as np
import pytest

from pytools.classifiers.card import Spread
from pytools.hosts.rules import NEGATIVE, POSITIVE, UNDECIDED
from pytools.hosts.sequential import Sequential, fit_spread
from tests.benchmarks.host_rules import race

ALIKE, UNALIKE = Spread(0.02, 0.95), Spread(0.9, 0.1)


def decide(rule, flows, positives):
    return rule.decide(np.array([flows]), np.array([positives])).item()


def chance_of_ever(rule, verdict, rate, looks=400):
    """Exactly, for someone who looks after every flow."""
    waiting, total = np.ones(1), 0.0
    for flows in range(1, looks + 1):
        waiting = np.convolve(waiting, [1 - rate, rate])
        reached = rule.decide(np.full(flows + 1, flows), np.arange(flows + 1)) == verdict
        total += waiting[reached].sum()
        waiting[reached] = 0
    return total


@pytest.mark.parametrize("alpha", [1e-2, 1e-6])
def test_alpha_holds_at_every_look_for_servers_that_stray_as_far_as_fitted(alpha):
    rule = Sequential(0.98, 0.01, Spread(0.3, 0.7), alpha)
    assert alpha / 100 < chance_of_ever(rule, POSITIVE, 0.3) <= alpha
    assert alpha / 100 < chance_of_ever(rule, NEGATIVE, 0.7) <= alpha
    assert chance_of_ever(rule, POSITIVE, 0.98) > 0.9999


def test_servers_that_differ_more_cost_more_flows():
    one = np.ones(1, int)
    alike, unalike, unknown = (
        Sequential(0.99, 0.001, s, 1e-6).needed(one, one).item() for s in (ALIKE, UNALIKE, None)
    )
    assert alike < unalike == unknown <= 15


def test_a_server_that_stays_midway_is_never_decided():
    assert decide(Sequential(0.98, 0.01, ALIKE, 1e-6), 10_000, 5_000) == UNDECIDED


@pytest.mark.parametrize(("tpr", "fpr"), [(1, 0), (0.9, 0.1), (0.3, 0.001), (1, 0.7)])
def test_needed_is_the_first_number_of_flows_that_can_decide(tpr, fpr):
    rule = Sequential(tpr, fpr, ALIKE, 1e-6)
    for positives, negatives in itertools.product(range(0, 30, 3), repeat=2):
        flows = positives + negatives
        needed = rule.needed(np.array([flows], np.uint32), np.array([positives], np.uint32)).item()
        assert (decide(rule, flows, positives) != UNDECIDED) == (needed <= flows)
        if needed > flows:
            assert not decide(rule, needed - 1, positives) and not decide(
                rule, needed - 1, needed - 1 - negatives
            )
            assert (
                decide(rule, needed, positives) == NEGATIVE
                or decide(rule, needed, needed - negatives) == POSITIVE
            )


def test_nothing_is_decided_unless_tpr_exceeds_fpr():
    rule = Sequential(0.4, 0.4, ALIKE, 1e-6)
    assert decide(rule, 10**6, 10**6) == UNDECIDED
    assert rule.needed(np.array([5]), np.array([5])).tolist() == [0]


def test_the_fit_tells_clustered_errors_from_as_many_scattered_ones():
    flows, is_target = np.full(2000, 40), np.arange(2000) < 1000
    scattered, clustered = (np.arange(2000) % 2 == 0) * 1, (np.arange(2000) % 50 == 0) * 25
    loose, tight = (
        fit_spread(flows, np.where(is_target, 40 - errors, errors), is_target)
        for errors in (clustered, scattered)
    )
    assert tight.benign_up_to < 0.1 < 0.6 < loose.benign_up_to
    assert tight.target_down_to > 0.9 > 0.4 > loose.target_down_to


def test_a_few_faultless_servers_prove_little():
    spread = fit_spread(np.full(6, 40), np.array([40, 40, 40, 0, 0, 0]), np.arange(6) < 3)
    assert spread.benign_up_to > 0.5 > spread.target_down_to


@pytest.mark.parametrize("world", ["correlation 0.3", "few servers err"])
def test_it_takes_half_the_flows_of_algorithm_1_and_errs_less(world):
    found = race(world, servers=60_000)
    assert found["sequential"]["flows"] <= found["hoeffding"]["flows"] / 2
    assert found["sequential"]["wrong"] < found["hoeffding"]["wrong"]
