"""Each stylized fact and score, against a process whose value is known."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter
from scipy.special import gammaln

import generative
from calib import InputError
from generative import _facts, _scores
from generative._passages import passage_counts
from tests.test_generative.processes import autoregression, market, normal


def mean_curve(name, returns):
    measured = _facts.curve_facts(returns)[name]
    return measured.points, measured.curves.mean(0)


def test_autocorrelation_and_variance_ratio_of_an_autoregression():
    returns = autoregression(0.3, 200, 2520)
    lags, curve = mean_curve("autocorrelation", returns)
    assert curve == pytest.approx(0.3**lags, abs=0.006)
    spans, ratios = mean_curve("variance_ratio", returns)
    exact = [1 + 2 * sum((1 - k / q) * 0.3**k for k in range(1, q)) for q in spans]
    assert list(spans) == [2, 5, 10, 50, 100]
    assert ratios == pytest.approx(exact, rel=0.04)


def test_variance_ratio_is_archs():
    from arch.unitroot import VarianceRatio

    returns = market(1000)
    spans, ratios = mean_curve("variance_ratio", returns[None])
    assert ratios == pytest.approx([VarianceRatio(np.r_[0, returns.cumsum()], q).vr for q in spans])


def test_tails_of_students_t_and_of_a_pareto():
    rng = np.random.default_rng(0)
    returns = 0.01 * rng.standard_t(4, (40, 20_000))
    levels, quantiles = mean_curve("tails", returns)
    assert quantiles == pytest.approx(0.01 * stats.t(4).ppf(levels), rel=0.04)
    assert quantiles == pytest.approx(np.quantile(returns, levels, axis=1).mean(1))
    pareto = 0.01 * (1 + rng.pareto(3, (100, 2520))) * rng.choice([-1, 1], (100, 2520))
    assert _facts.curve_facts(pareto)["tails"].summary.mean() == pytest.approx(3, abs=0.1)


def test_clustering_and_leverage_of_lognormal_volatility():
    # r = exp(h) z, where h is an autoregression driven by yesterday's z, so all moments are known.
    phi, weight = 0.9, -0.12
    variance = weight**2 / (1 - phi**2)
    z, other = np.random.default_rng(0).standard_normal((2, 60, 10_000))
    volatility = np.exp(lfilter([0, weight], [1, -phi], z))

    lags, curve = mean_curve("clustering", volatility * other)
    exact = np.expm1(variance * phi**lags) / (np.pi / 2 * np.exp(variance) - 1)
    assert curve == pytest.approx(exact, abs=0.006)

    lags, curve = mean_curve("leverage", volatility * z)
    covariance = 2 * weight * phi ** (lags - 1) * np.exp(variance * (2.5 + 2 * phi**lags))
    spread = np.exp(variance) * np.sqrt(3 * np.exp(8 * variance) - np.exp(4 * variance))
    assert curve == pytest.approx(covariance / spread, abs=0.006)


def test_coarse_fine_where_a_weeks_return_is_half_the_last_weeks_fine_volatility():
    swings = abs(normal(100, 1000))
    fine = lfilter([2], [1, -0.5], swings)
    weeks = np.zeros((100, 1000, 5))
    weeks[..., 0], weeks[..., 1] = fine - swings, -swings
    lags, curve = mean_curve("coarse_fine", weeks[:, 50:].reshape(100, -1))
    assert curve == pytest.approx(0.5 ** abs(lags - 1), abs=0.015)


def test_hurst_of_white_noise_is_anis_and_lloyds():
    measured = _facts.curve_facts(normal(200, 2520))["hurst"]
    exact = [
        gammaln((n - 1) / 2)
        - gammaln(n / 2)
        + np.log(np.sqrt(n / np.arange(1, n) - 1).sum() / np.sqrt(np.pi))
        for n in measured.points
    ]
    assert measured.curves.mean(0) == pytest.approx(exact, abs=0.04)
    slope = np.polyfit(np.log(measured.points), exact, 1)[0]
    assert measured.summary.mean() == pytest.approx(slope, abs=0.008)


def test_hurst_of_fractional_noise():
    lags = np.r_[:4097, 4095:0:-1]
    covariance = 0.5 * (abs(lags + 1) ** 1.4 - 2 * lags**1.4 + abs(lags - 1) ** 1.4)
    spectrum = np.sqrt(np.fft.rfft(covariance).real) * np.fft.rfft(normal(50, len(lags)))
    returns = np.fft.irfft(spectrum)[:, :4096]
    assert _facts.curve_facts(returns)["hurst"].summary.mean() == pytest.approx(0.7, abs=0.02)


def test_gain_loss_of_a_drifting_brownian_motion():
    drift, sigma = -0.0005, 0.01
    measured = generative.stylized_facts(drift + normal(400, 2520))["gain_loss"]
    # Seen once a day, a barrier acts as if it were 0.5826 deviations further away.
    barrier, t = 0.1 + 0.5826 * sigma, measured.points

    def passed(mu):
        first, second = (stats.norm.cdf((m * t - barrier) / (sigma * t**0.5)) for m in (mu, -mu))
        return first + np.exp(2 * mu * barrier / sigma**2) * second

    assert measured.curves.mean(0) == pytest.approx(passed(-drift) - passed(drift), abs=0.03)
    slow_up_quick_down = np.tile(np.r_[[0.003] * 100, [-0.06] * 5], 10)
    assert generative.stylized_facts(slow_up_quick_down)["gain_loss"].summary[0] > 0


def test_passages_match_a_plain_search():
    returns = 2 * normal(1, 400)
    passed = [np.flatnonzero(returns[0, t : t + 50].cumsum() >= 0.1) for t in range(351)]
    exact = np.bincount([days[0] for days in passed if len(days)], minlength=50)
    assert exact.sum() > 50 and (passage_counts(returns, 0.1, 50)[0] == exact).all()


def test_diversity_of_flat_levels_and_of_a_delayed_copy():
    paths = np.zeros((20, 100))
    paths[:, 0] = -0.01 * np.arange(1, 21)
    measured = generative.stylized_facts(paths)["diversity"]
    assert measured.curves[0] == pytest.approx(0.01 * np.arange(1, 17))
    assert measured.curves[-1] == pytest.approx(0.01 * np.arange(4, 20))
    early, late = 0.1 * np.eye(100)[[20, 60]]
    assert generative.stylized_facts(early, peers=late)["diversity"].summary == pytest.approx(0)


def test_peers_are_checked_as_returns_are():
    with pytest.raises(InputError, match="is nan"):
        generative.stylized_facts(market(100), np.r_[market(99), np.nan])


def test_tensors_give_the_same_curves():
    import torch

    returns = market(600).reshape(2, 300)
    for name, points in _facts.curve_points(300).items():
        curve = _facts.CURVES[name]
        assert curve(torch.tensor(returns), points).numpy() == pytest.approx(curve(returns, points))


@pytest.mark.parametrize("name", ["clustering", "leverage", "coarse_fine", "hurst"])
def test_the_compiled_loops_have_the_gradient_of_finite_differences(name):
    import torch

    returns, points = torch.tensor(100 * market(166).reshape(2, 83)), _facts.curve_points(83)[name]
    curve = _facts.CURVES[name]
    assert torch.autograd.gradcheck(lambda x: curve(x, points), returns.requires_grad_())


def test_a_long_halt_leaves_every_figure_finite():
    real = market(1500)
    real[300:700] = 0
    assert np.isfinite([*generative.score(normal(20, 300), real).row().values()]).all()


def test_copies_of_one_window_are_flagged_though_the_facts_match():
    real = market(1000)
    score = generative.score(np.tile(real, (200, 1)), real)
    assert max(score.distances.values()) < 1e-12
    assert [score.collapse.value, score.copying.value] == pytest.approx([1, 1])
    assert [finding.level for finding in score.findings()] == ["failed", "failed"]


def test_the_verdict_names_the_facts_that_white_noise_lacks():
    unrepeated, match = generative.score(normal(100, 1500, 1), market(2000)).findings()
    assert (unrepeated.level, match.level) == ("good", "caution")
    assert "fat tails, volatility clustering, leverage" in match.headline


@pytest.mark.parametrize("paths, days", [(200, 252), (200, 2520), (1000, 60), (3, 60)])
def test_independent_paths_are_not_flagged_at_any_shape(paths, days):
    generated = market(paths * days, seed=1).reshape(paths, days)
    assert not _scores.collapse(generated).flagged
    assert not _scores.copying(generated, market(3000)).flagged


def test_collapse_and_copying_of_noise_follow_the_beta_law():
    def median_best(days, count):
        return 2 * stats.beta.ppf(0.5 ** (1 / count), days / 2 - 1, days / 2 - 1) - 1

    paths = normal(200, 252)
    collapse, copying = _scores.collapse(paths), _scores.copying(paths, normal(1, 3807, 1)[0])
    assert [collapse.value, collapse.independent] == pytest.approx(
        [median_best(252, 199)] * 2, abs=0.008
    )
    assert copying.value == pytest.approx(median_best(250, 3558), abs=0.008)
    shared = _scores.collapse(paths + 0.5 * normal(1, 252, 2))
    assert shared.flagged and shared.value > 0.2


def test_a_distance_is_the_gap_or_the_sampling_error():
    paths = autoregression(0.3, 200, 1000)
    facts, white = _facts.curve_facts(paths), _facts.curve_facts(normal(200, 1000, 1))
    exact = np.sqrt(np.mean(0.09 ** np.arange(1, 21)))
    assert _scores.distances(white, facts)["autocorrelation"] == pytest.approx(exact, rel=0.05)
    floor = _scores.distances(white, white)["autocorrelation"]
    assert floor == pytest.approx((200 * 1000) ** -0.5, rel=0.05)


@pytest.mark.parametrize(
    "returns, message",
    [
        (np.zeros(500), "constant"),
        (np.diff(np.log(100 * 1.001 ** np.arange(500))), "constant"),
        (normal(1, 59), "too short"),
        (np.r_[market(100), np.nan], "is nan"),
        (np.zeros((2, 2, 100)), "shaped"),
    ],
)
def test_series_without_statistics_are_refused(returns, message):
    with pytest.raises(InputError, match=message):
        generative.stylized_facts(returns)
