"""A stopped training goes on as if it had never stopped, and no unfinished file is lost."""

import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from helpers.base.gpu import TURING
from helpers.solov2 import load_weights
from helpers.solov2.training import loop, optimizer
from helpers.solov2.weights.files import read_stored, write_stored

UNFINISHED = Path("out.unfinished.safetensors")


@pytest.fixture
def train(trtlab, squares, small_weights, monkeypatch, ctrl_c):
    """Run the command. `stop` is the call of `where` after which `by` arrives."""
    monkeypatch.chdir(squares.parent)

    def run(*flags, stop=None, where=(optimizer.Optimizer, "backward"), by=signal.SIGINT):
        real, calls = getattr(*where), []

        def counted(*arguments):
            calls.append(real(*arguments))
            if len(calls) == stop:
                signal.raise_signal(by)

        usual = (
            "-o",
            "out.safetensors",
            "--weights",
            small_weights,
            "--steps",
            4,
            "--size",
            64,
            "--batch",
            2,
        )
        with monkeypatch.context() as patch:
            patch.setattr(*where, counted)
            return *trtlab("train", squares, ".", *usual, *flags), len(calls)

    yield run
    for file in squares.parent.glob("*.safetensors"):  # pytest would keep them, and they are large.
        if file.is_file():
            file.unlink()


@pytest.fixture
def on_cpu(monkeypatch):
    """Only the CPU repeats a step bit for bit."""
    monkeypatch.setattr("helpers.solov2.training.from_files.gpu_usable", lambda: False)


@pytest.mark.slow
def test_a_training_stopped_twice_ends_with_the_very_same_weights(train, on_cpu):
    assert train("-o", "whole.safetensors")[0] == 0
    Path("out.safetensors").write_bytes(b"earlier")
    status, _, error, _ = train(stop=2)  # Halfway through step 2.
    assert status == 130
    assert str(UNFINISHED) in error
    assert load_weights(UNFINISHED).config.classes == ("red", "blue")
    status, printed, _, _ = train(stop=2, where=(optimizer.Optimizer, "step"), by=signal.SIGTERM)
    assert (status, "after step 1" in printed) == (143, True)
    assert Path("out.safetensors").read_bytes() == b"earlier"
    status, printed, _, steps = train()
    assert (status, steps, "after step 3" in printed) == (0, 1, True)
    torch.testing.assert_close(load_file("out.safetensors"), load_file("whole.safetensors"), rtol=0, atol=0)
    assert not list(Path().glob("*unfinished*"))


@pytest.mark.slow
@pytest.mark.parametrize("start", [(), ("--weights", UNFINISHED)])
def test_the_releases_unfinished_file_is_kept(train, small_weights, start):
    UNFINISHED.write_bytes(small_weights.read_bytes())
    (older := Path("out.unfinished-1.safetensors")).write_bytes(b"older")
    status, printed, *_ = train(*start, stop=2)
    assert (status, "kept as out.unfinished-2.safetensors" in printed) == (130, True)
    assert Path("out.unfinished-2.safetensors").read_bytes() == small_weights.read_bytes()
    assert older.read_bytes() == b"older"
    status, _, _, steps = train(*start, "--steps", 2)  # The schedule may change.
    assert (status, steps) == (0, 1)


@pytest.mark.slow
def test_another_job_does_not_resume_or_overwrite(train, squares, coarse_weights):
    train(stop=2)
    saved, annotations = UNFINISHED.read_bytes(), squares.read_text()
    for flags, reason in [
        (("--learning-rate", 0.1, "--seed", 1), "trained with --learning-rate 0.001 --seed 0"),
        (("--weights", coarse_weights), "began from other weights"),
        (("--steps", 1), "end of this schedule"),
        ((), "other data"),
    ]:
        squares.write_text(annotations if flags else annotations.replace("red", "pink"))
        assert reason in train(*flags, stop=1)[1]
        assert Path("out.unfinished-1.safetensors").rename(UNFINISHED).read_bytes() == saved

    tensors, header = read_stored(UNFINISHED)
    write_stored(UNFINISHED, tensors, header | {"training_version": "2"})
    status, _, error, steps = train()
    assert (status, steps, "Upgrade trtlab" in error) == (2, 0, True)
    assert read_stored(UNFINISHED)[1]["training_version"] == "2"


@pytest.mark.slow
def test_weights_that_have_diverged_never_replace_finite_ones(train):
    status, _, error, _ = train("--learning-rate", 1e30)
    assert (status, "Lower the learning rate" in error) == (1, True)
    assert not Path("out.safetensors").exists()
    assert not UNFINISHED.exists() or load_weights(UNFINISHED)


@pytest.mark.parametrize(
    ("device", "capability", "precision"),
    [
        ("cpu", None, torch.float32),
        ("cuda", TURING, torch.float16),
        ("cuda", (8, 0), torch.bfloat16),
        ("cuda", (12, 0), torch.bfloat16),
    ],
)
def test_the_precision_fits_the_card(monkeypatch, device, capability, precision):
    monkeypatch.setattr(loop, "gpu_capability", lambda: capability)
    assert loop.precision_on(torch.device(device)) == precision


def test_loss_scaling_saves_small_gradients_and_skips_a_step_that_overflows():
    def step(scale_loss, factor):
        layer = torch.nn.Linear(1, 1)
        before, adam = (
            layer.bias.item(),
            optimizer.Optimizer(layer, torch.device("cpu"), scale_loss=scale_loss),
        )
        adam.backward(layer.bias.half().float().sum() * factor)
        adam.step(0.1)
        return layer.bias.item() != before, adam.state()

    assert [step(False, 1e-8)[0], step(True, 1e-8)[0]] == [False, True]
    moved, state = step(True, 1e4)
    assert (moved, state["loss_scale"][0]) == (False, 512)
    resumed = optimizer.Optimizer(torch.nn.Linear(1, 1), torch.device("cpu"), scale_loss=True)
    resumed.restore(state)
    assert resumed.state()["loss_scale"][0] == 512


@pytest.mark.gpu
@pytest.mark.parametrize(("capability", "precision"), [(TURING, torch.float16), ((9, 0), torch.bfloat16)])
def test_a_gpu_trains_and_resumes_in_each_precision(train, monkeypatch, capability, precision):
    monkeypatch.setattr(loop, "gpu_capability", lambda: capability)
    real, types, losses = loop.solov2_loss, set(), []

    def watched(raw, targets):
        types.add(raw.logits[0].dtype)
        losses.append((loss := real(raw, targets)).item())
        return loss

    monkeypatch.setattr(loop, "solov2_loss", watched)
    flags = ("--steps", 60, "--batch", 8)
    assert train(*flags, stop=31)[0] == 130
    state = load_file(UNFINISHED)
    assert ("training/optimizer/loss_scale" in state) == (precision == torch.float16)
    assert state["training/optimizer/step/model.mask_head.conv_cls.weight"] >= 20  # FP16 may skip a few.
    status, printed, _, steps = train(*flags)
    assert (status, steps, "Training on cuda" in printed, types) == (0, 30, True, {precision})
    assert losses[31] == pytest.approx(losses[30], rel=0.02)  # The interrupted step, on the same scenes.
    assert sum(losses[-10:]) < sum(losses[:10])
    load_weights("out.safetensors")
