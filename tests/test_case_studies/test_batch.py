"""Batches: what is fitted, what is reused, and what a stop leaves."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import psutil
import pytest

import calib
from calib.market.splitting import split_chains
from calib.runtime import lock_on
from case_studies import _batch, _batch_job, batch
from case_studies._batch_inputs import Entry
from case_studies._batch_result import row_of
from case_studies._batch_store import Store
from case_studies.cli import main
from case_studies.studies._simulated_chain import simulated_chain
from tests import histories, problems
from tests.clusters import dask_cluster, has_ended, until
from tests.histories import FACTS, NOISE, chain, history

CALIB = Path(sys.executable).with_name("calib")
MODEL = "black-scholes"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shared_study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "shared.toml"
    path.write_text(histories.STUDY)
    return ["--study", str(path)]


@pytest.fixture
def fitted(monkeypatch):
    """The date of each chain that this process fits."""
    dates, run_study = [], _batch_job.run_study

    def counted(study):
        dates.append(f"{study.problems[0].quotes.valuation:%d}")
        return run_study(study)

    monkeypatch.setattr(_batch_job, "run_study", counted)
    return dates


def run(sources="days.csv", model=MODEL, **settings):
    return batch(sources, model, **{"out": "out", "workers": 1, "noise": NOISE} | FACTS | settings)


def names_here():
    return sorted(path.name for path in Path().iterdir())


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_command_fits_each_day_and_ticker_and_goes_past_bad_ones(shared_study, monkeypatch, capsys):
    table = history(2, ["AAA", "<b>=$x^$"]).astype({"bid": object})
    broken = table.index[-1]
    table.loc[broken, "bid"] = "cheap"
    Path("in").mkdir()
    table.to_csv("in/days.csv", index=False)
    Path("in/notes.txt").write_text("Nothing to see.\n")
    words = ["batch", "in", *shared_study, "--workers", "1", "--out", "out"]
    monkeypatch.setattr(sys, "argv", ["calib", *words])
    with pytest.raises(SystemExit, match="3"):
        main()
    assert capsys.readouterr().out == "out/report.html\n"
    assert names_here() == ["in", "out"]

    rows = pd.read_csv("out/batch.csv")
    assert list(rows["status"]) == ["ok", "failed", "ok", "ok", "failed"]
    assert re.search(f"row {broken + 2}: .*'cheap'", rows["message"][1])
    truth = [histories.true_volatility("AAA", day) for day in (0, 1)]
    assert (abs(rows["volatility"][2:4] - truth) < 4 * rows["volatility_sd"][2:4]).all()
    report = Path("out/report.html").read_text()
    assert "AAA: black-scholes over time" in report and "<b>=" not in report.lower()
    assert json.loads(Path("out/summary.json").read_text())["failed"] == 2

    alone = calib.Calibration(MODEL, calib.read_quotes(chain(1), **FACTS), NOISE).fit(seed=0)
    assert calib.load("out/fits/days-AAA-2025-03-11").draws().equals(alone.draws())


@pytest.mark.parametrize("form", ["long", "day-first", "side-by-side", "symbols"])
def test_a_split_file_gives_the_quotes_of_each_chain_read_alone(form):
    table, saving, options = history(5, ["AAA", "BBB"]), {}, dict(FACTS)
    if form == "day-first":
        # 10/03/2025 could be in October: only other rows show that it is not.
        saving = {"date_format": "%d/%m/%Y", "sep": ";", "decimal": ","}
    if form == "side-by-side":
        table = table.drop(columns="type").rename(columns={"bid": "call bid", "ask": "call ask"})
        table = table.assign(**{"put bid": table["call bid"], "put ask": table["call ask"]})
    if form == "symbols":
        terms = table[["underlying", "expiry", "type", "strike"]].itertuples(index=False)
        table["symbol"] = [f"{u}{e:%y%m%d}{t[0].upper()}{k * 1000:08.0f}" for u, e, t, k in terms]
        table = table.drop(columns=["underlying", "expiry", "type", "strike"])
    table.to_csv("days.csv", index=False, **saving)
    parts = split_chains("days.csv", **options)
    assert [(p.underlying, p.day) for p in parts] == [
        (name, day) for name in ("AAA", "BBB") for day in histories.DAYS[:5]
    ]
    for part in parts[::3]:
        day = f"{part.day:%Y-%m-%d}"
        whole = calib.read_quotes("days.csv", underlying=part.underlying, date=day, **options)
        own = part.read().usable().reset_index(drop=True)
        pd.testing.assert_frame_equal(own, whole.usable().reset_index(drop=True))
    (one,) = split_chains("days.csv", underlying="bbb", date="2025-03-12", **options)
    assert one.read().to_json() == parts[7].read().to_json()
    with pytest.raises(calib.InputError, match="no options on 'CCC'"):
        split_chains("days.csv", underlying="CCC", **options)[0].read()


def test_a_stopped_batch_goes_on_and_reuses_only_what_is_unchanged(fitted, monkeypatch):
    history(3).to_csv("days.csv", index=False)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        job = _batch.run_job
        patch.setattr(
            _batch,
            "run_job",
            lambda x: signal.default_int_handler(signal.SIGINT, None) if fitted[1:] else job(x),
        )
        run()
    assert not Path("out").exists() and fitted == ["10", "11"]
    first = run()
    assert fitted == ["10", "11", "12"] and first.reused == 2
    assert not Path("out.unfinished").exists()
    with pytest.raises(calib.InputError, match="--overwrite"):
        run()

    # A new day on top, one changed quote, one cut file, and a note of the user's.
    table = pd.concat([chain(3), history(3)], ignore_index=True)
    table.loc[table.index[-1], "ask"] += 0.001
    table.to_csv("days.csv", index=False)
    os.truncate("out/fits/days-2025-03-10/posterior.nc", 1000)
    Path("out/fits/days-2025-03-12/mine.txt").write_text("mine")
    second = run(overwrite=True)
    assert fitted[3:] == ["10", "12", "13"] and second.reused == 1
    pd.testing.assert_frame_equal(second.table[:2], first.table[:2])
    assert Path("out/fits/days-2025-03-12/mine.txt").read_text() == "mine"
    assert len(calib.load("out/fits/days-2025-03-10").draws()) >= 2000


def test_every_setting_is_part_of_the_key():
    chain(0).to_csv("day.csv", index=False)

    def key(data=FACTS, rate_file=None, report=False, **given):
        if rate_file:
            Path("rates.csv").write_text(f"maturity,rate\n1,{rate_file}\n")
            data = FACTS | {"rate": "rates.csv"}
        (entry,) = _batch.Inputs("day.csv", None, data, {"model": MODEL} | given)
        return _batch_job.Job.of(entry.study, True, report).key

    keys = [
        key(),
        key(seed=1),
        key(draws=600),
        key(chains=2),
        key(sampler="nuts"),
        key(sampler=calib.NUTS(target_accept=0.99)),
        key(noise="student-t"),
        key(trim=False),
        key(hold_out="strikes"),
        key(surrogate="reduced-basis"),
        key(report=True),
        key(model="term-structure"),
        key(model=calib.BlackScholes(calib.Prior("LogNormal", mu=-1.5, sigma=0.1))),
        key(model=calib.TermStructure([lambda t: 1.0, lambda t: t])),
        key(model=calib.TermStructure([lambda t: 1.0, lambda t: t * t])),
        key(carry=calib.Carry(spot=100.1)),
        key(FACTS | {"max_maturity": 0.2}),
        key(rate_file=0.05),
        key(rate_file=0.051),
    ]
    assert len(set(keys)) == len(keys) and key() == keys[0]


def test_term_structures_are_followed_at_fixed_horizons():
    table = problems.lookback_table(count=12)
    market = {"rate": 0.03, "dividend_yield": 0.01}
    result = batch(table, "term-structure", workers=1, **market)
    found = result.table.loc[0, result.parameters[1:4]].to_dict()
    exact = {"atm_vol_1m": 0.3, "atm_vol_3m": 0.3, "atm_vol_1y": np.sqrt((0.09 + 0.04) / 2)}
    assert found == pytest.approx(exact, abs=3e-3) and not any(Path().iterdir())
    assert "chain by chain" in result.report().html()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "hestn"}, "Did you mean 'heston'"),
        ({"model": "heston,bates"}, "one model"),
        ({"model": None}, "Name a model"),
        ({"rtae": 0.1}, "Did you mean 'rate'"),
        ({"spot": 100}, "One spot was given"),
        ({"dividends": calib.Dividends([0.1], [1.0])}, "several underlyings"),
        ({"hold_out": "wing"}, "Did you mean 'wings'"),
        ({"sources": []}, "no file"),
        ({"sources": ["gone.csv", "lost.csv"]}, "None of the 2 chains.*gone.csv"),
        ({"sources": [3]}, "takes files"),
    ],
)
def test_bad_settings_stop_the_batch_at_once_and_write_nothing(settings, cause, fitted):
    history(2, ["AAA", "BBB"]).to_csv("days.csv", index=False)
    with pytest.raises(calib.InputError, match=cause):
        run(**settings)
    assert not fitted and names_here() == ["days.csv"]


def test_a_batch_keeps_out_of_a_running_ones_folder_and_of_a_users():
    Path("out.unfinished").mkdir()
    with lock_on(Path("out.unfinished")), pytest.raises(calib.InputError, match="Another batch"):
        run(chain(0))
    Path("out.unfinished/thesis.tex").write_text("mine")
    with pytest.raises(calib.InputError, match="in the way"):
        run(chain(0))
    assert Path("out.unfinished/thesis.tex").exists()


def test_study_files_bring_their_own_facts_and_names_stay_apart():
    for folder, day in ("a", 0), ("b", 1):
        Path(folder).mkdir()
        chain(day).drop(columns=["date", "spot"]).to_csv(f"{folder}/q.csv", index=False)
        Path(folder, "s.toml").write_text(
            f'[data]\nfile = "q.csv"\nspot = 100\ndate = {histories.DAYS[day]:%Y-%m-%d}\n'
        )
    entries = list(
        _batch.Inputs(["a/s.toml", "b/s.toml", "./a/s.toml"], None, FACTS, {"model": MODEL})
    )
    assert [(e.name, e.date.day, e.error) for e in entries] == [("s", 10, ""), ("s-2", 11, "")]


def test_quotes_are_never_put_with_another_days_or_underlyings():
    def errors(sources, **options):
        return [e.error for e in _batch.Inputs(sources, None, FACTS | options, {"model": MODEL})]

    for column in "underlying", "date":
        table = history(2, ["AAA", "BBB"])
        table.loc[3, column] = None
        (error,) = filter(None, errors(table))
        assert f"row 3: The row has no {column}" in error
    first, second = errors([chain(0), chain(1)], date="2025-03-10")
    assert not first and "not of the given date" in second


def test_the_stored_sample_of_a_batchs_fit_is_reused():
    shutil.copytree(Path(__file__).with_name("batch_format_1"), "out")
    summary = Store(Path("out")).summary("0" * 32)
    row = row_of(Entry("day", "day.csv", "AAA", None, 1.0), summary)
    assert row["status"] == "ok" and row["volatility_q05"] < 0.2 < row["volatility_q95"]


def heston_history(days):
    rng = np.random.default_rng(0)
    tables = [
        simulated_chain(
            [0.02 + 0.002 * i, 2, 0.045, 0.7, -0.7], rng, strikes=9 + i % 7, days=[30, 90, 200, 400]
        )
        for i in range(days)
    ]
    late = [pd.Timedelta(7 * i, "D") for i in range(days)]
    return pd.concat(
        table.assign(date=table["date"] + by, expiry=table["expiry"] + by)
        for table, by in zip(tables, late, strict=True)
    )


@pytest.mark.verify
def test_results_are_the_same_in_series_on_two_workers_and_on_dask_with_a_worker_killed():
    from surrogates._solves import solve_all

    problem = problems.lookback_problem()
    design = problem.prior_design(1200, np.random.default_rng(0))

    def everything(out):
        market = {"rate": "rates.csv", "dividend_yield": 0.015}
        return (
            batch("days.csv", "heston", out=out, **market).table,
            batch(history(2), MODEL, sampler="nuts", **FACTS).table,
            calib.simulation_check(problem, 20, draws=100).ranks,
            pd.DataFrame(solve_all(problem.operator, design, {"rate": 0.01}, None).deviations),
        )

    def kill_a_busy_worker(client):
        until(lambda: any(Path("dask.unfinished").glob("[!.]*/")))
        busy = until(lambda: [name for name, tasks in client.processing().items() if tasks])[0]
        victim = psutil.Process(client.run(os.getpid, workers=[busy])[busy])
        victim.kill()
        return until(lambda: has_ended(victim)) and not Path("dask").exists()

    with dask_cluster(threads=2) as cluster, ThreadPoolExecutor(1) as watcher:
        heston_history(6).to_csv("days.csv", index=False)
        Path("rates.csv").write_text("maturity,rate\n1,0.04\n")
        with distributed.Client(cluster, set_as_default=False) as client:
            killed = watcher.submit(kill_a_busy_worker, client)
            with calib.using_workers(scheduler=cluster.scheduler_address):
                on_dask = everything("dask")
            assert killed.result() and not any(client.run(os.path.exists, "days.csv").values())
    with calib.using_workers(2):
        on_two = everything("two")
    with calib.using_workers(1):
        in_series = everything("one")
    assert all((table["status"] != "failed").all() for table in in_series[:2])
    for name, other in ("two", on_two), ("dask", on_dask):
        for found, expected in zip(other, in_series, strict=True):
            pd.testing.assert_frame_equal(found, expected, check_exact=True)
        for path in Path("one").glob("fits/*/*.csv"):
            assert path.read_bytes() == Path(name, *path.parts[1:]).read_bytes()


@pytest.mark.verify
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_command_keeps_the_earlier_result_and_its_finished_fits(stop, shared_study):
    history(16).to_csv("days.csv", index=False)
    run(chain(0))
    earlier = contents("out")
    words = [CALIB, "batch", "days.csv", *shared_study, "--out", "out", "--overwrite"]
    process = subprocess.Popen(
        [*words, "--workers", "2"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        until(lambda: len(list(Path("out.unfinished").glob("[!.]*/"))) >= 3)
        workers = psutil.Process(process.pid).children(recursive=True)
        # A terminal sends Ctrl-C to the whole group; a kill reaches the command only.
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        error = process.communicate(timeout=120)[1]
    finally:
        process.kill()
    assert process.returncode and contents("out") == earlier
    assert stop == signal.SIGKILL or ("same command" in error and "Traceback" not in error), error
    until(lambda: all(map(has_ended, workers)), 30)
    finished = len(list(Path("out.unfinished").glob("[!.]*/")))
    resumed = run(overwrite=True)
    assert finished + 1 == resumed.reused < 16
    pd.testing.assert_frame_equal(resumed.table, run(out=None).table, check_exact=True)
    assert names_here() == ["days.csv", "out"]


@pytest.mark.verify
def test_each_worker_compiles_once(monkeypatch):
    import numba.core.event

    market = {"rate": 0.04, "dividend_yield": 0.015, "workers": 1}
    days = heston_history(5)
    batch(days, "heston", date="2025-01-02", **market)
    with numba.core.event.install_recorder("numba:compiler_lock") as compiled:
        assert batch(days, "heston", **market).counts["failed"] == 0
    assert not compiled.buffer


@pytest.mark.verify
def test_memory_stays_flat_over_200_chains(shared_study):
    history(200).to_csv("days.csv", index=False)
    words = [CALIB, "batch", "days.csv", *shared_study, "--workers", "2"]
    readings = []
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        command = psutil.Process(process.pid)
        for line in process.stderr:
            if line.startswith("days-") and len(readings) < 198:
                family = [command, *command.children(recursive=True)]
                readings.append({each.pid: each.memory_info().rss / 1e6 for each in family})
    table = pd.DataFrame(readings)
    early, late = table[20:40].median(), table[-20:].median()
    print(f"\nMB after 30 chains: {early.round().tolist()}; after 190: {late.round().tolist()}")
    # A worker that had been replaced would have no late reading.
    assert process.returncode == 0 and (late < 1.05 * early).all()
    assert len(pd.read_csv("out/batch/batch.csv")) == 200
