"""The seven losses, against values worked by hand."""

from math import exp, log

import pytest
import torch

from generative import LOSSES, adversarial_loss

# Their means are 1 and -0.25, so the centred outputs are (2.25, 0.25) and (-2, -0.5).
A, B = torch.tensor([2.0, 0.0]), torch.tensor([-1.0, 0.5])


def s(*values):
    return sum(log(1 + exp(value)) for value in values) / 2


CRITIC_AND_GENERATOR = {
    "sgan": (s(-2, 0, -1, 0.5), s(1, -0.5, 2, 0)),
    "rsgan": (s(-3, 0.5), s(3, -0.5)),
    "rasgan": (s(-2.25, -0.25, -2, -0.5), s(2.25, 0.25, 2, 0.5)),
    "lsgan": ((1 + 1 + 1 + 0.25) / 2, (4 + 0.25 + 4 + 0) / 2),
    "ralsgan": ((1.5625 + 0.5625 + 1 + 0.25) / 2, (9 + 2.25 + 10.5625 + 1.5625) / 2),
    "hingegan": ((0 + 1 + 0 + 1.5) / 2, (2 + 0.5 + 3 + 1) / 2),
    "rahingegan": ((0 + 0.75 + 0 + 0.5) / 2, (3 + 1.5 + 3.25 + 1.25) / 2),
}


@pytest.mark.parametrize("name", LOSSES)
def test_loss(name):
    found = adversarial_loss(name, A, B).item(), adversarial_loss(name, B, A).item()
    assert found == pytest.approx(CRITIC_AND_GENERATOR[name])


def test_noisy_labels():
    entropy = torch.nn.functional.binary_cross_entropy_with_logits
    labels = torch.tensor([0.9, 1.0]), torch.tensor([0.1, 0.3])
    exact = entropy(A, labels[0]) + entropy(B, labels[1])
    assert adversarial_loss("sgan", A, B, labels).item() == pytest.approx(exact.item())
    squares = (1.1**2 + 1 + 1.1**2 + 0.2**2) / 2
    assert adversarial_loss("lsgan", A, B, labels).item() == pytest.approx(squares)
