"""The seven adversarial losses: three penalties, on three ways to compare a critic's outputs."""

from typing import Any

type Tensor = Any

# A loss's penalty, and what each output is measured from: nothing, its pair, or the other mean.
LOSSES = {
    "sgan": ("entropy", "absolute"),
    "rsgan": ("entropy", "paired"),
    "rasgan": ("entropy", "average"),
    "lsgan": ("squares", "absolute"),
    "ralsgan": ("squares", "average"),
    "hingegan": ("hinge", "absolute"),
    "rahingegan": ("hinge", "average"),
}


def adversarial_loss(
    name: str, real: Tensor, fake: Tensor, labels: tuple[Tensor, Tensor] = (1.0, 0.0)
) -> Tensor:
    """The critic's loss, from its raw outputs. The generator's has `real` and `fake` exchanged.

    `labels` are the targets of the real and the fake samples. A hinge has margins and no labels.
    """
    from torch.nn.functional import softplus

    penalty, comparison = LOSSES[name]
    high, low = labels
    if comparison == "paired":
        return (softplus(real - fake) - high * (real - fake)).mean()
    if comparison == "average":
        real, fake = real - fake.mean(), fake - real.mean()
    if penalty == "entropy":
        return (softplus(real) - high * real).mean() + (softplus(fake) - low * fake).mean()
    if penalty == "hinge":
        return (1 - real).relu().mean() + (1 + fake).relu().mean()
    if comparison == "average":
        low = low - 1
    return ((real - high) ** 2).mean() + ((fake - low) ** 2).mean()
