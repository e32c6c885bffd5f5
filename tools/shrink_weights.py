"""Round a trained model until it fits a size, so that its layers' outputs change as little as they can."""

import argparse
import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.swa_utils import update_bn

from helpers.solov2.data.coco import read_all
from helpers.solov2.model.config import DEFAULT_SIZE
from helpers.solov2.training.augmentation import LAST_MIXING, sample_scenes
from helpers.solov2.training.data import load_training_set
from helpers.solov2.weights.compact import compacted
from helpers.solov2.weights.files import load_weights, save_weights, stored_weights, write_stored

_COARSENESSES = np.arange(0, 0.64, 0.005).tolist()
_PATCHES_A_SIDE = 44  # Of a large map. Neighbours say much the same.
_DAMPING = 0.01
_EPSILON = 1e-5  # A dead channel has no variance.


@torch.no_grad()
def input_moments(model: nn.Module, batches: Iterable[Tensor]) -> dict[str, Tensor]:
    """For each convolution's weight, the sum of x xᵀ over the patches x that it reads."""
    moments: dict[str, Any] = defaultdict(int)

    def add(name: str, conv: Any, inputs: tuple[Tensor]) -> None:
        stride = max(conv.stride[0], inputs[0].shape[-1] // _PATCHES_A_SIDE)
        patches = F.unfold(inputs[0], conv.kernel_size, padding=conv.padding, stride=stride).mT.flatten(0, 1)
        moments[f"{name}.weight"] += patches.T @ patches

    convs = {name: module for name, module in model.named_modules() if isinstance(module, nn.Conv2d)}
    hooks = [conv.register_forward_pre_hook(partial(add, name)) for name, conv in convs.items()]
    for batch in batches:
        model(batch)
    for hook in hooks:
        hook.remove()
    return dict(moments)


def rounded_in_turn(moments: dict[str, Tensor], name: str, steps: Tensor) -> Tensor:
    """GPTQ (Frantar et al., 2022): inputs that are like a rounded one make up for its error."""
    order = moments[name].diagonal().argsort(descending=True)
    moment = moments[name][order][:, order].double()
    moment.diagonal().add_(_DAMPING * moment.diagonal().mean())
    shares = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(moment)), upper=True)
    shares = (shares / shares.diagonal()[:, None]).float().contiguous()
    by_input = steps.to(moment.device).flatten(1).T[order].contiguous()
    for turn, weights in enumerate(by_input):
        error = weights - weights.round().clamp(-127, 127)
        by_input[turn:].addr_(shares[turn, turn:], error, alpha=-1)
    return by_input.round()[order.argsort()].T.reshape_as(steps).cpu()


def moved_statistics(
    own: dict[str, Tensor], before: dict[str, Tensor], after: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Move the batch statistics as far as rounding did. Fresh ones would depend on the few scenes drawn."""
    return {
        name: value + after[name] - before[name]
        if name.endswith("running_mean")
        else value * (after[name] + _EPSILON) / (before[name] + _EPSILON)
        for name, value in own.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    parser.add_argument("data", nargs="+", type=Path, metavar="ANNOTATIONS.json IMAGES")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--mib", type=float, default=16)
    parser.add_argument("--batches", type=int, default=30, help="of 32 scenes, for the batch statistics")
    options = parser.parse_args()

    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = load_weights(options.weights).to(device)
    data = load_training_set(read_all(options.data).examples, model.config.classes, DEFAULT_SIZE, device)

    def scenes(batches: int) -> Iterator[Tensor]:
        return (sample_scenes(data, 32, DEFAULT_SIZE, LAST_MIXING).pixels for _ in range(batches))

    def is_small() -> bool:
        return options.output.stat().st_size <= options.mib * 2**20

    def fits(coarseness: float) -> bool:
        save_weights(model, options.output, compact=True, coarseness=coarseness)
        return is_small()

    # Plain rounding is quicker to try, and its file is of much the same size.
    finest = bisect.bisect_left(_COARSENESSES, True, key=fits)
    carefully = partial(rounded_in_turn, input_moments(model, scenes(1 + options.batches // 3)))
    tensors, header = stored_weights(model)
    for coarseness in _COARSENESSES[finest:]:
        write_stored(options.output, stored := compacted(tensors, coarseness, carefully), header)
        if is_small():
            break
    else:
        parser.error(f"the model does not fit in {options.mib} MiB")

    def measured(network: nn.Module) -> dict[str, Tensor]:
        torch.manual_seed(1)  # The same scenes for both.
        update_bn(scenes(options.batches), network.to(device))
        return {name: buffer.cpu() for name, buffer in network.named_buffers()}

    own = {name: tensor.clone() for name, tensor in stored.items() if ".running_" in name}
    statistics = moved_statistics(own, measured(model), measured(load_weights(options.output)))
    write_stored(options.output, stored | statistics, header)
    print(f"Wrote {options.output}, with a coarseness of {coarseness:.3f}")


if __name__ == "__main__":
    main()
