import itertools
import math

import numpy as np
import pytest

import dpaudit
from dpaudit import ApproxDP, Pairs, PureDP
from dpaudit.bounds.bets import Bet, compute_log_payoff
from dpaudit.events.threshold import evaluate_score
from dpaudit.outputs import Column, Table
from dpaudit.search.betting import classifier
from dpaudit.search.betting.classifier import Classifier


def make_table(*columns):
    named = {Column("value", f"out[{i}]"): np.array(c, float) for i, c in enumerate(columns)}
    return Table(len(columns[0]), named)


def predict_probabilities(model, table):
    score = model.build_score()
    low, high = (0.5 + sum(map(extreme, score.weights)) for extreme in (min, max))
    return np.clip(0.5 + evaluate_score(score, table), low, high), (low, high)


def compute_mean_payoffs(claim):
    """Yield a round's exact mean payoff after each short history, on outputs at (0.5, 0.05)."""
    rate = 1 / (1 + math.exp(-0.5))
    masses, outputs = np.array([0.05, 0.95 * rate, 0.95 * (1 - rate), 0]), range(4)
    for first, second in itertools.product(
        itertools.combinations_with_replacement(outputs[:3], 3),
        itertools.combinations_with_replacement(outputs[1:], 3),
    ):
        probabilities, extremes = predict_probabilities(
            Classifier([make_table(first), make_table(second)]), make_table(outputs)
        )
        yield sum(
            masses[x]
            * masses[3 - y]
            * math.exp(
                compute_log_payoff(claim, Bet(1, probabilities[[x]], probabilities[[y]], extremes))
            )
            for x, y in itertools.product(outputs, repeat=2)
        )


def test_no_history_gives_a_mean_payoff_above_1_against_a_true_claim():
    assert max(compute_mean_payoffs(ApproxDP(0.5, 0.05))) <= 1 + 1e-12


@pytest.mark.parametrize("claim", [ApproxDP(0.3, 0.05), PureDP(0.5)], ids=repr)
def test_control_some_history_gives_a_mean_payoff_above_1_against_a_false_claim(claim):
    assert max(compute_mean_payoffs(claim)) > 1.001


EXTREME_VALUES = [np.nan, -np.inf, np.inf, -1.7e308, 1.7e308, 0, 5e-324, 1e-299, 1, 1 + 2**-52]


def test_probabilities_stay_strictly_between_0_and_1_on_extreme_values():
    rng = np.random.default_rng(0)
    for run_count, width in itertools.product((2, 3, 10, 200), (1, 3) * 20):
        supports = rng.choice(EXTREME_VALUES, (2, 3))
        model = Classifier(
            [make_table(*rng.choice(support, (width, run_count))) for support in supports]
        )
        probabilities, (low, high) = predict_probabilities(
            model, make_table(*[EXTREME_VALUES] * width)
        )
        assert 0 < low <= probabilities.min() <= probabilities.max() <= high < 1
        assert math.isfinite(model.estimate_growth_rate(1.0))


def measure_runs_to_refute_bimodal_shift():
    def add_bimodal_noise(bit, rng):
        return 0.5 * bit + rng.laplace() + 10 * (rng.random() < 0.3)

    options = {"runs": 20_000, "confidence": 0.95, "stop_early": True, "workers": 1}
    case = add_bimodal_noise, PureDP(0.1), Pairs([(0, 1)])
    return np.mean([dpaudit.audit(*case, seed=seed, **options).runs for seed in range(15)])


def test_shift_in_bimodal_noise_is_refuted_in_few_runs():
    assert measure_runs_to_refute_bimodal_shift() < 700


def test_control_fixed_models_alone_need_more_runs(monkeypatch):
    build_shift_models = classifier.build_shift_models

    def build_disabled_models(*arguments):
        models = build_shift_models(*arguments)
        return models._replace(log_priors=models.log_priors - np.inf)

    monkeypatch.setattr(classifier, "build_shift_models", build_disabled_models)
    assert measure_runs_to_refute_bimodal_shift() > 700
