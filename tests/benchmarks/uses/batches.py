import numpy as np
import pandas as pd

from tests.benchmarks.uses import use

FACTS = "--rate", 0.04, "--dividend-yield", 0.015


def heston_chains(folder, count, **sizes):
    """Files of simulated chains, a week apart."""
    from case_studies.studies._simulated_chain import simulated_chain

    rng, files = np.random.default_rng(0), [folder / f"day-{i}.csv" for i in range(count)]
    for i, path in enumerate(files):
        table = simulated_chain([0.02 + 0.001 * i, 2, 0.045, 0.7, -0.7], rng, **sizes)
        late = pd.Timedelta(7 * i, "D")
        table.assign(date=table["date"] + late, expiry=table["expiry"] + late).to_csv(path)
    return files


@use("calib batch", "2 Heston chains of 175 quotes", "40 chains")
def batch_command(large, folder):
    files = heston_chains(folder, 40 if large else 2)
    return ["batch", *files, "--model", "heston", *FACTS, "--out", "out"]


@use("case_studies.batch", "2 Heston chains, on one worker", "20 chains, on one worker")
def batch(large, folder):
    import case_studies

    files = heston_chains(folder, 20 if large else 2)
    return lambda: case_studies.batch(files, "heston", workers=1, rate=0.04, dividend_yield=0.015)


@use("calib.using_workers", "Two processes, one trivial job each")
def using_workers(large, folder):
    import calib
    from calib.runtime import map_on_workers

    def call():
        with calib.using_workers(2), map_on_workers(abs, [1, 2]) as results:
            list(results)

    return call
