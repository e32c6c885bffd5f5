"""Lesson 16's engines beside their peers, in tokens a second: python -m benchmarks.generation.

It runs the lesson's own cells, those tagged `benchmark`. docs/generation.md has method and figures.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from types import SimpleNamespace
from typing import NamedTuple

import torch
from IPython.core.interactiveshell import InteractiveShell

from helpers.base.display import table
from helpers.book import machine_has
from helpers.book.extras.language_model import DEFAULT_MODEL
from helpers.book.lessons import code_cells, lesson_paths
from helpers.engines import tensorrt_name
from helpers.measure import Timing, time_calls
from helpers.runner import Tensors

QUESTION = "Tell me a long story about a lighthouse keeper."
NEW_TOKENS = 128
LARGEST_SHORTFALL = 0.25
ROUNDS = 5

Way = Callable[[], list[int]]


class Text(NamedTuple):
    length: int
    agreed: int
    """Tokens before the first that Transformers, in FP32, chose otherwise."""
    shortfall: float


def run_lesson(**parameters: object) -> SimpleNamespace:
    [path] = [path for path in lesson_paths() if path.name.startswith("16_")]
    shell = InteractiveShell.instance()
    for cell in code_cells(path):
        tags = cell["metadata"].get("tags", ())
        if "benchmark" in tags:
            shell.run_cell(cell["source"]).raise_error()
        if "parameters" in tags:
            shell.user_ns.update(parameters)
    if not machine_has("language-model"):
        raise SystemExit("The benchmark needs Transformers and the model.")
    return SimpleNamespace(**shell.user_ns)


def with_transformers(lesson: SimpleNamespace, **options: str) -> Way:
    model = lesson.load(dtype=torch.float16).cuda()
    inputs = {name: tensor.cuda() for name, tensor in lesson.inputs.items()}
    write = partial(model.generate, **inputs, max_new_tokens=NEW_TOKENS, **lesson.greedy, **options)
    return lambda: write()[0, len(lesson.prompt) :].tolist()


def with_writer(lesson: SimpleNamespace, writer: object) -> Way:
    return partial(lesson.generate, writer, lesson.prompt, NEW_TOKENS)


def with_pytorch(lesson: SimpleNamespace, *, compiled: bool) -> Way:
    """PyTorch gets all that the engines get: the fixed cache, and a whole step in one CUDA graph."""
    step = lesson.Step(torch.float16).eval().cuda()
    decoder = torch.compile(step, dynamic=False) if compiled else step

    def decode(inputs: Tensors) -> Tensors:
        return decoder(**inputs)

    writer = lesson.ReplayingWriter(decode, lambda inputs: step(**inputs), device="cuda", dtype=torch.float16)
    writer.weights = step  # A graph holds only their addresses.
    return with_writer(lesson, writer)


def contenders(lesson: SimpleNamespace, *, compiled: bool) -> dict[str, Way]:
    ways = {
        "Transformers' generate": with_transformers(lesson),
        "PyTorch, fixed cache, replayed": with_pytorch(lesson, compiled=False),
        "TensorRT, launched": with_writer(lesson, lesson.launched),
        "TensorRT, replayed": with_writer(lesson, lesson.replayed),
    }
    if compiled:
        # With a static cache, `generate` compiles its decoding step, in the mode `reduce-overhead`.
        ways["generate, static cache, torch.compile"] = with_transformers(
            lesson, cache_implementation="static"
        )
        ways["torch.compile, fixed cache, replayed"] = with_pytorch(lesson, compiled=True)
    return ways


def checked(lesson: SimpleNamespace, name: str, way: Way) -> Text:
    way()  # A second text shows that the first left nothing behind.
    text = way()
    shortfall = lesson.shortfall(text)
    if not shortfall < LARGEST_SHORTFALL:
        raise SystemExit(f"{name} wrote a wrong text, with a shortfall of {shortfall:.2f}.")
    agreed = list(takewhile(lambda pair: pair[0] == pair[1], zip(text, lesson.expected, strict=False)))
    print(f"Checked: {name}", flush=True)
    return Text(len(text), len(agreed), shortfall)


def measure(ways: dict[str, Way]) -> dict[str, Timing]:
    """Round by round, so that a busy moment cannot spoil all of one contender's samples."""
    rounds = [[time_calls(way, warmup=0, runs=1).median_ms for way in ways.values()] for _ in range(ROUNDS)]
    return dict(zip(ways, map(Timing, zip(*rounds, strict=True)), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--pause", action="store_true", help="wait for Enter before timing")
    options = parser.parse_args()
    if not machine_has("engine"):
        parser.error("It needs an NVIDIA GPU with TensorRT.")
    with tempfile.TemporaryDirectory() as folder:
        lesson = run_lesson(
            output_dir=folder, model_name=options.model, question=QUESTION, new_tokens=NEW_TOKENS
        )
    ways = contenders(lesson, compiled=not options.no_compile)
    texts = {name: checked(lesson, name, way) for name, way in ways.items()}
    if options.pause:
        input("Ready. Press Enter when the machine is quiet.\n")

    rates = {
        name: [1000 * texts[name].length / timing.percentile_ms(percent) for percent in (100, 50, 0)]
        for name, timing in measure(ways).items()
    }
    rows, baseline = [], rates["Transformers' generate"][1]
    for name, (slowest, median, fastest) in rates.items():
        length, agreed, shortfall = texts[name]
        speed = [f"{median:.0f}", f"{slowest:.0f} to {fastest:.0f}", f"{median / baseline:.1f}×"]
        rows.append([name, *speed, f"{agreed} of {length}", f"{shortfall:.3f}"])
    print(f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}; {tensorrt_name()}")
    print(f"Transformers {lesson.transformers.__version__}; {len(lesson.prompt)} tokens in, {NEW_TOKENS} out")
    print(table(rows, ["FP16", "Tokens/s", "Range", "Gain", "Tokens as in FP32", "Shortfall"]))


if __name__ == "__main__":
    main()
