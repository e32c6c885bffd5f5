from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from helpers.solov2.pipeline.replay import Replayed


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_result_stays_right_through_other_shapes_and_settings(device):
    ran_in_python = []

    def scale(tensor, factor):
        ran_in_python.append(factor)
        return {"scaled": tensor * factor}

    calls = [(3, 2)] * 40 + [(1, 2), (3, 5), (3, 2)] + [(4, 2)] * 30 + [(3, 2)]
    replayed = Replayed(scale)
    results = [
        replayed({"tensor": torch.full([size], n, device=device)}, factor=by)["scaled"].clone()
        for n, (size, by) in enumerate(calls)
    ]
    assert [result.tolist() for result in results] == [[n * by] * size for n, (size, by) in enumerate(calls)]
    # Twice over, 16 calls and then 1 to capture. And 3 misfits.
    assert len(ran_in_python) == {"cpu": 74, "cuda": 37}[device]


@pytest.mark.gpu
def test_several_threads_can_each_replay_their_own():
    def count_up(start):
        add_one, total = Replayed(lambda tensor: {"sum": tensor + 1}), torch.tensor(start, device="cuda")
        for _ in range(40):
            total = add_one({"tensor": total})["sum"]
        return total.item()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count_up, range(12))) == list(range(40, 52))
