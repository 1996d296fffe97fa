import numpy as np
import pandas as pd

from tests.benchmarks.uses import use


def heston_chains(folder, count, **sizes):
    """Files of simulated chains, a week apart."""
    from case_studies.studies._simulated_chain import simulated_chain

    rng, files = np.random.default_rng(0), [folder / f"day-{i}.csv" for i in range(count)]
    for i, path in enumerate(files):
        table = simulated_chain([0.02 + 0.001 * i, 2, 0.045, 0.7, -0.7], rng, **sizes)
        late = pd.Timedelta(7 * i, "D")
        table.assign(date=table["date"] + late, expiry=table["expiry"] + late).to_csv(path)
    return files


@use("calib batch", "2 chains", "40 chains")
def batch_command(large, folder):
    files = heston_chains(folder, 40 if large else 2)
    facts = "--rate", 0.04, "--dividend-yield", 0.015
    return ["batch", *files, "--model", "heston", *facts, "--out", "out"]
