import numpy as np

from tests.benchmarks.uses import use

PANELS = "40 days, 3,000 closes", "3 years, 100,000 closes"


def frame(large):
    from surrogates import simulate_panel

    size = {"days": 750, "strikes": 12, "expiries": 4} if large else {"days": 40}
    return simulate_panel(**size, seed=7)


def panel(large):
    from calib.market import read_panel

    return read_panel(frame(large))


def evaluation(large):
    from surrogates import evaluate_forecasts

    return evaluate_forecasts(panel(large), methods=())


@use("surrogates.simulate_panel", *PANELS)
def simulate(large, folder):
    return lambda: frame(large)


@use("surrogates.evaluate_forecasts (no networks)", *PANELS)
def evaluate(large, folder):
    import surrogates

    closes = panel(large)
    return lambda: surrogates.evaluate_forecasts(closes, methods="bs,fft_bs,arima")


@use("surrogates.Forecaster.fit", *PANELS)
def fit(large, folder):
    import surrogates

    closes = panel(large)
    return lambda: surrogates.Forecaster.fit(closes)


def early_forecaster():
    from calib.market import read_panel
    from surrogates import Forecaster, simulate_panel

    return Forecaster.fit(read_panel(simulate_panel(30, seed=7)))


@use("surrogates.Forecaster.predict", *PANELS)
def predict(large, folder):
    forecaster, closes = early_forecaster(), panel(large)
    return lambda: forecaster.predict(closes, closes.table["spot"].iloc[-1])


@use("surrogates.Forecaster.replay", *PANELS)
def replay(large, folder):
    forecaster, closes = early_forecaster(), panel(large)
    return lambda: forecaster.replay(closes)


@use("surrogates.Forecaster.load", "the default forecaster")
def load(large, folder):
    import surrogates

    early_forecaster().save(folder / "forecaster.safetensors")
    return lambda: surrogates.Forecaster.load(folder)


@use("surrogates.forecast_scores", *PANELS)
def scores(large, folder):
    import surrogates

    table = evaluation(large).forecasts
    return lambda: surrogates.forecast_scores(table, "moneyness")


@use("surrogates.diebold_mariano", "20 days", "100,000 days")
def diebold_mariano(large, folder):
    import surrogates

    losses = np.random.default_rng(7).exponential(size=(2, 100_000 if large else 20))
    return lambda: surrogates.diebold_mariano(*losses, horizon=5)


@use("surrogates.forecast_report", *PANELS)
def report(large, folder):
    import surrogates

    result = evaluation(large)
    return lambda: surrogates.forecast_report(result).html()


@use("calib forecast", f"{PANELS[0]}, no networks", PANELS[1])
def forecast_command(large, folder):
    frame(large).to_csv(folder / "panel.csv", index=False)
    return ["forecast", "panel.csv", "--methods", "bs,fft-bs,arima", "--out", "out"]


@use("calib study residual --quick", "two simulated panels")
def study_command(large, folder):
    return ["study", "residual", "--quick"]
