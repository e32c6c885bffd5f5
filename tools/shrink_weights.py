"""Round a trained model until it fits a size, then measure its batch statistics again."""

import argparse
import bisect
from pathlib import Path

import numpy as np
import torch
from torch.optim.swa_utils import update_bn

from helpers.solov2.data.coco import read_all
from helpers.solov2.model.config import DEFAULT_SIZE
from helpers.solov2.training.augmentation import LAST_MIXING, sample_scenes
from helpers.solov2.training.data import load_training_set
from helpers.solov2.weights import load_weights, save_weights

_COARSENESSES = np.arange(0, 0.64, 0.005).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    parser.add_argument("data", nargs="+", type=Path, metavar="ANNOTATIONS.json IMAGES")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--mib", type=float, default=16)
    options = parser.parse_args()
    model = load_weights(options.weights)

    def fits(coarseness: float) -> bool:
        save_weights(model, options.output, compact=True, coarseness=coarseness)
        return options.output.stat().st_size <= options.mib * 2**20

    coarseness = _COARSENESSES[bisect.bisect_left(_COARSENESSES[:-1], True, key=fits)]
    if not fits(coarseness):
        parser.error(f"the model does not fit in {options.mib} MiB")

    # Rounding shifts each channel's mean, which fresh statistics take out again.
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    data = load_training_set(read_all(options.data).examples, model.config.classes, DEFAULT_SIZE, device)
    rounded = load_weights(options.output).to(device)
    update_bn((sample_scenes(data, 32, DEFAULT_SIZE, LAST_MIXING).pixels for _ in range(50)), rounded)
    model.load_state_dict(dict(rounded.named_buffers()), strict=False)
    save_weights(model, options.output, compact=True, coarseness=coarseness)
    print(f"Wrote {options.output}, with a coarseness of {coarseness:.3f}")


if __name__ == "__main__":
    main()
