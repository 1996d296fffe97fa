"""What every generator promises, and what is particular to each."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import save_file

import generative
from calib import InputError
from calib.runtime import Checkpoint
from generative import _selection, _writing
from generative._causal_network import CausalNetwork
from generative._gan_training import paper_critic, paper_generator
from generative._recursion import LAGS, innovations, observed_states
from tests.test_generative.processes import market, normal

RETURNS = market(1500)
SMALL = {
    "causal": generative.Causal(rounds=4, window=100),
    "gan": generative.PaperGAN(rounds=4, window=100, batch=4),
    "garch": generative.Garch(window=100),
    "bootstrap": generative.Bootstrap(window=100),
}
DECAYS = np.array([0.5, 0.9], np.float32)
HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def trained():
    return {name: generative.train(RETURNS, method, seed=1) for name, method in SMALL.items()}


@pytest.mark.parametrize("name", SMALL)
def test_seeds_blocks_and_files_give_the_same_paths(trained, name, tmp_path):
    generator = trained[name]
    paths = generator.sample(300, 80, seed=2)
    assert paths.shape == (300, 80) and len(np.unique(paths, axis=0)) > 290
    assert not np.allclose(paths, generator.sample(300, 80, seed=3))
    assert generator.sample(5, 80, seed=2) == pytest.approx(paths[:5], abs=1e-6)
    generator.save(tmp_path / "generator.safetensors")
    loaded = generative.load(tmp_path)
    assert (np.vstack([*loaded.blocks(300, 80, seed=2)]) == paths).all()
    assert loaded.training == generator.training


@pytest.mark.parametrize("name", ["causal", "garch", "bootstrap"])
def test_any_length_at_the_real_scale(trained, name):
    paths = trained[name].sample(3, 20_000, seed=0)
    assert paths.std() == pytest.approx(RETURNS.std(), rel=0.3)


@pytest.mark.parametrize("name", ["causal", "garch"])
def test_a_history_sets_the_first_days_and_then_fades(trained, name):
    calm, wild = (
        abs(trained[name].sample(300, 1000, 0, np.r_[RETURNS, scale * normal(1, 30)[0]]))
        for scale in (0.3, 3)
    )
    assert wild[:, :5].mean() > 2 * calm[:, :5].mean()
    assert wild[:, -100:].mean() == pytest.approx(calm[:, -100:].mean(), rel=0.1)


def test_garch_continues_as_arch_forecasts(trained):
    from arch import arch_model

    fitted = arch_model(100 * RETURNS, p=1, o=1, q=1, dist="t").fit(disp="off")
    forecast = fitted.forecast(horizon=10).variance.to_numpy()[-1] / 1e4
    paths = trained["garch"].sample(40_000, 10, 0, RETURNS)
    assert paths.var(0) == pytest.approx(forecast, rel=0.05)


def test_the_bootstrap_has_its_mean_block():
    returns = np.linspace(-0.01, 0.01, 1001)
    steps = np.diff(generative.train(returns, "bootstrap").sample(200, 500, 0))
    assert np.mean(~np.isclose(steps, 2e-5)) == pytest.approx(1 / 50, rel=0.1)


def test_the_papers_networks_have_its_sizes():
    def weights(network):
        return [tuple(each.shape) for each in network.parameters() if each.ndim > 1]

    assert weights(paper_generator(252)) == [(128, 100), (2048, 128), (252, 2048)]
    critic = [(64, 1, 9), (128, 64, 9), (128, 128, 9), (32, 128 * 252), (1, 32)]
    assert weights(paper_critic(252, stride=1)) == critic


@pytest.mark.parametrize("stride", [1, 2, 4])
def test_the_critic_convolves_as_torch_does(stride):
    layer, steps = paper_critic(63, stride)[3], torch.tensor(normal(6, 63 * 64)).view(6, 63, 64)
    exact = torch.conv1d(steps.float().mT, layer.weight, layer.bias, stride, padding=4)
    torch.testing.assert_close(layer(steps.float()), exact.mT)


def test_the_gan_samples_as_its_torch_network_does(trained):
    arrays = dict(trained["gan"].arrays)
    centre, scale = arrays.pop("moments")
    network = paper_generator(100)
    network.load_state_dict({name: torch.tensor(each) for name, each in arrays.items()})
    noise = np.random.default_rng(0).standard_normal((3, 100), np.float32)
    exact = centre + scale * network(torch.tensor(noise)).detach().numpy()
    assert trained["gan"].sample(3, 100, 0) == pytest.approx(exact, abs=1e-7)


@pytest.fixture
def network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = CausalNetwork(DECAYS, np.float32(2))
        for parameter in network.parameters():
            parameter.data.normal_()
    return network


def plain_recursion(network, normals):
    """The model's equations, a day at a time, for autograd."""

    def limited(value, limit):
        return value / (1 + (value / limit) ** 4) ** 0.25

    first, second, shape = network.weights()
    decays, paths = torch.tensor(DECAYS)[:, None], normals.shape[1]
    lags, trends, sizes = torch.zeros(LAGS, paths), torch.zeros(2, paths), torch.ones(2, paths)
    returns = []
    for noise in innovations(normals, shape, torch):
        sums = first @ torch.cat([lags, trends, 4 * (sizes**0.25 - 1), torch.ones(1, paths)])
        mean, level = sums[:2] + second @ limited(sums[2:], 1)
        x = mean + (1 + limited(level, 2) / 4) ** 4 * noise
        lags = torch.cat([limited(x, 4)[None], lags[:-1]])
        trends = decays * trends + (1 - decays**2).sqrt() * limited(x, 4)
        sizes = decays * sizes + (1 - decays) * (1.4 * x.abs() + 0.02)
        returns.append(x)
    return torch.stack(returns, 1)


def test_the_compiled_recursion_and_its_adjoint_match_autograd(network):
    normals = torch.tensor(100 * normal(60, 3), dtype=torch.float32)
    state = torch.tensor(observed_states(np.zeros(0, np.float32), DECAYS)[0]).repeat(1, 3)
    ours, exact = network(normals, state), plain_recursion(network, normals)
    torch.testing.assert_close(ours, exact, rtol=1e-3, atol=1e-4)
    found, expected = (
        torch.autograd.grad(each.sin().sum(), [*network.parameters()]) for each in (ours, exact)
    )
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_the_likelihood_is_the_density_of_the_next_day(network):
    from scipy.stats import norm

    state = torch.tensor(observed_states(100 * RETURNS[:50].astype(np.float32), DECAYS)[-1])
    normals = torch.linspace(-4, 4, 801)
    with torch.no_grad():
        returns = network(normals[None], state.repeat(1, 801))[:, 0]
        density = network.log_likelihood(state.T.repeat(801, 1), returns).exp()
    slopes = np.gradient(returns.numpy(), normals.numpy(), edge_order=2)
    assert density.numpy() == pytest.approx(norm.pdf(normals) / slopes, rel=0.005)


@pytest.mark.parametrize("name", ["causal", "gan"])
def test_a_stopped_run_resumes_and_ends_as_an_unbroken_one(name, tmp_path, monkeypatch):
    monkeypatch.setattr(_selection, "_STAGE", 2)
    unbroken = generative.train(RETURNS[:300], SMALL[name])
    save, saved = Checkpoint.save, []

    def save_and_stop(self, module, position):
        save(self, module, position)
        saved.append(position[0])
        if len(saved) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        generative.train(RETURNS[:300], SMALL[name], checkpoints=tmp_path)
    for _ in "resumed", "already finished":
        resumed = generative.train(RETURNS[:300], SMALL[name], checkpoints=tmp_path)
        assert saved == [1, 2] and resumed.training == unbroken.training
        assert (resumed.sample(3, 60, 0) == unbroken.sample(3, 60, 0)).all()
    record = resumed.training
    assert record["kept"] == record["checkpoints"][np.argmin(record["distance"])]


def test_the_stored_checkpoint_opens():
    # Written by `train`, after 2 of 3 rounds in each of which Adam lowered the weight by 0.1.
    module = torch.nn.Linear(1, 1, bias=False)
    optimiser = torch.optim.Adam(module.parameters())
    with torch.random.fork_rng():
        position = Checkpoint(HERE / "format_1.checkpoint", [optimiser]).restore(module)
    assert position[:3] == (2, pytest.approx(0.8), 0)
    assert module.weight.item() == pytest.approx(0.8) and optimiser.param_groups[0]["lr"] == 0.1


def test_the_stored_generator_opens_and_samples_without_torch():
    # Trained on RETURNS.
    code = (
        "import sys, generative; paths = generative.load(sys.argv[1]).sample(100, 1000, 0);"
        "print(paths.std(), 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", code, HERE / "format_1.safetensors"]
    deviation, loaded = subprocess.check_output(command, text=True).split()
    assert float(deviation) == pytest.approx(RETURNS.std(), rel=0.15) and loaded == "False"


def test_damaged_and_newer_files_are_refused(trained, tmp_path):
    path, arrays = tmp_path / "bad.safetensors", dict(trained["causal"].arrays)
    facts = {"format": 1, "kind": "causal", "method": "causal", "window": 100, "training": {}}
    for changes, version, message in [
        ({"first": arrays["first"][:, :5].copy()}, 1, "damaged"),
        ({"limit": np.array([np.nan], np.float32)}, 1, "damaged"),
        ({}, 2, "Upgrade"),
    ]:
        text = json.dumps(facts | {"format": version})
        save_file(arrays | changes, path, {"bayescalib_generator": text})
        with pytest.raises(InputError, match=message):
            generative.load(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="not a whole"):
        generative.load(path)


@pytest.mark.parametrize(
    "returns, method, message",
    [
        (RETURNS[:199], "causal", "too short: it has 199 returns, and 200"),
        (np.zeros(500), "garch", "constant"),
        (np.r_[RETURNS[:100], np.zeros(400)], "causal", "mostly constant"),
        (100 * np.exp(RETURNS.cumsum()), "causal", "look like prices"),
        (RETURNS.reshape(2, -1), "causal", "One series"),
        (RETURNS, "rasgn", "Did you mean 'rasgan'"),
        (RETURNS, generative.PaperGAN(window=2520), "too short for windows of 2,520"),
    ],
)
def test_bad_training_input(returns, method, message):
    with pytest.raises(InputError, match=message):
        generative.train(returns, method)


def test_bad_requests(trained):
    with pytest.raises(InputError, match="end after 100 steps"):
        trained["gan"].sample(2, 101)
    with pytest.raises(InputError, match="cannot continue"):
        trained["bootstrap"].sample(2, 10, history=RETURNS)
    with pytest.raises(InputError, match="paths must be a whole number"):
        trained["garch"].sample(0, 10)


def test_paths_are_written_a_few_rows_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(_writing, "_CELLS", 50)
    paths = normal(11, 23)
    generative.write_paths(np.array_split(paths, 3), tmp_path / "paths.csv")
    table = pd.read_csv(tmp_path / "paths.csv")
    assert list(table) == [f"path_{number}" for number in range(1, 12)]
    assert table.to_numpy() == pytest.approx(paths.T, rel=2e-7)
    assert [each.name for each in tmp_path.iterdir()] == ["paths.csv"]


@pytest.mark.parametrize(
    "blocks, message", [([], "no paths"), ([normal(2, 9), normal(2, 5)], r"\(paths, 9\), not")]
)
def test_blocks_that_make_no_table_are_refused(tmp_path, blocks, message):
    with pytest.raises(InputError, match=message):
        generative.write_paths(blocks, tmp_path / "paths.csv")
    assert not any(tmp_path.iterdir())


def test_garch_keeps_its_volatility_at_a_persistence_of_one():
    prices = Path(__file__).parents[2] / "examples/simulated_index_prices.csv"
    returns = generative.read_returns(prices).series.to_numpy()
    paths = generative.train(returns, "garch").sample(200, 2000, seed=1)
    assert np.median(paths.std(axis=1)) == pytest.approx(returns.std(), rel=0.25)
