"""The mean of models that were trained on from one another, which is better than any of them."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from helpers.solov2.weights.files import load_weights, save_weights


def mean_of(states: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {
        name: torch.stack([state[name] for state in states]).mean(0) if first.is_floating_point() else first
        for name, first in states[0].items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()

    first, *_ = models = [load_weights(path) for path in options.weights]
    if any(model.config != first.config for model in models):
        parser.error("the models differ in their classes or sizes")
    first.load_state_dict(mean_of([model.state_dict() for model in models]))
    save_weights(first, options.output)


if __name__ == "__main__":
    main()
