import numpy as np
import pytest
import QuantLib as ql

from calib.pricing._black import black_implied_vol, black_price, black_vega
from calib.runtime import InputError


@pytest.fixture
def options():
    rng = np.random.default_rng(0)
    size = 2000
    return {
        "forward": 100.0,
        "strike": 100 * np.exp(rng.normal(0, 0.5, size) * 10 ** rng.uniform(-3, 0, size)),
        "maturity": 10 ** rng.uniform(-3, 1, size),
        "volatility": 10 ** rng.uniform(-1.7, 0.3, size),
        "discount": rng.uniform(0.5, 1.05, size),
    }


@pytest.mark.parametrize("is_call", [True, False])
def test_prices_match_quantlib(options, is_call):
    kind = ql.Option.Call if is_call else ql.Option.Put
    expected = [
        ql.blackFormula(kind, strike, forward, volatility * maturity**0.5, discount)
        for forward, strike, maturity, volatility, discount in np.broadcast(*options.values())
    ]
    np.testing.assert_allclose(black_price(is_call, **options), expected, atol=1e-11)


def test_vega_is_the_slope_of_the_price(options):
    volatility = options.pop("volatility")
    up, down = (black_price(True, volatility=volatility + h, **options) for h in (1e-6, -1e-6))
    vega = black_vega(volatility=volatility, **options)
    np.testing.assert_allclose(vega, (up - down) / 2e-6, atol=1e-6)


def test_zero_volatility_gives_the_limit():
    strikes = [90, 100, 110]
    assert black_price(True, 100, strikes, 1, 0, 0.9).tolist() == [9, 0, 0]
    assert black_price(False, 100, strikes, 0, 0.2, 0.9).tolist() == [0, 0, 9]
    np.testing.assert_allclose(black_vega(100, strikes, 1, 0), [0, 100 / np.sqrt(2 * np.pi), 0])


def test_inversion_keeps_its_digits_for_tiny_prices(options):
    is_call = options["strike"] > options["forward"]
    prices = black_price(is_call, **options)
    volatility = options.pop("volatility")
    usable = prices > 1e-290
    assert prices[usable].min() < 1e-200
    implied = black_implied_vol(prices, is_call, **options)
    np.testing.assert_allclose(implied[usable], volatility[usable], rtol=1e-10)


def test_inversion_in_and_at_the_money():
    assert black_implied_vol(black_price(True, 100, 80, 2, 0.3), True, 100, 80, 2) == (
        pytest.approx(0.3, rel=1e-12)
    )
    implied = black_implied_vol(1e-20, True, 100, 100, 1)
    assert implied == pytest.approx(1e-22 * np.sqrt(2 * np.pi), rel=1e-12, abs=0)


def test_prices_outside_the_bounds_have_no_volatility():
    prices = [-1, 0, 19, 20, 100, 101, np.nan, np.inf]
    assert np.isnan(black_implied_vol(prices, True, 100, 80, 1)).all()
    assert np.isnan(black_implied_vol(21, True, 100, 80, 0))


def test_the_words_call_and_put_are_understood():
    assert black_price(["put", "call"], 100, 120, 1, 0.0).tolist() == [20, 0]


def test_a_negative_volatility_is_refused():
    with pytest.raises(InputError, match="cannot be negative"):
        black_price("call", 100, 100, 1, [0.2, -0.2])
