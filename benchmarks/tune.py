"""What `trtlab tune` gains on the zoo's models. docs/tuning-a-model.md has the method."""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.zoo.tasks import TASKS, Call, Metric
from helpers.backends import available_backends, open_plan, open_runner
from helpers.base.progress import watch_step
from helpers.checking import tune_model
from helpers.engines import build_plan
from helpers.errors import LabError
from helpers.graphs import to_fp16, to_int8
from helpers.graphs.io.loading import open_model
from helpers.graphs.io.tensor_specs import input_specs, output_specs
from helpers.measure.timing import time_in_turns
from helpers.runner import Runner, Tensors
from helpers.sessions.emulation import EmulatedRunner
from helpers.workflow.isolation import Worker
from helpers.workflow.preparation.input_arrays import Arrays, as_tensors, read_arrays, run_on
from helpers.workflow.tune.rows import Rows
from helpers.workflow.tuned_recipe import read_tuned

MODELS = {
    "int8": ["minilm"],
    "fp16": ["wav2vec2", "whisper_enc"],
    "speed": ["resnet18", "detr", "minilm", "t5_enc", "wav2vec2", "whisper_enc"],
}
"""For each target."""
LEAST_COSINE, SHARE_OF_FP16, OVER_ORT = 0.99, 0.9, 2.0
_HUB_MODELS = {
    "detr": ("DetrForObjectDetection", "facebook/detr-resnet-50"),
    "minilm": ("BertModel", "sentence-transformers/all-MiniLM-L6-v2"),
    "t5_enc": ("T5EncoderModel", "google-t5/t5-small"),
    "wav2vec2": ("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h"),
    "whisper_enc": ("WhisperModel", "openai/whisper-tiny"),
}
_SECONDS, _ERROR, _COMPILE_SECONDS = 30, 0.01, 900


class Finding(NamedTuple):
    text: str
    holds: bool | None
    """None if this machine cannot tell."""
    speedups: tuple[float, ...] = ()
    """Over ORT and over torch.compile."""


class Subject(NamedTuple):
    model: Path
    tuned: Path
    on_gpu: bool

    @property
    def inputs(self) -> Arrays:
        return read_arrays(self.model.with_suffix(".npz"))

    def task(self) -> Metric:
        """The zoo's own metric, on every row. It shares no code with the tuning."""
        (expected,) = run_on(open_runner(self.model, "ort-cpu"), [inputs := self.inputs])
        return Metric(TASKS[self.model.stem], Call(self.model.parent, inputs, expected))

    def open_tuned(self) -> Runner:
        recipe = read_tuned(self.tuned)
        if recipe.engine and recipe.backend == "tensorrt":
            return open_plan(self.tuned / recipe.engine.file)
        return open_runner(self.tuned / recipe.model, recipe.backend)


class Compiled:
    """The zoo's network in PyTorch, under torch.compile: in FP16 and with CUDA graphs on a GPU."""

    backend = "torch.compile"

    def __init__(self, subject: Subject) -> None:
        self.device = torch.device("cuda" if subject.on_gpu else "cpu")
        self._dtype = torch.float16 if subject.on_gpu else torch.float32
        self._outputs = [spec.name for spec in output_specs(open_model(subject.model))]
        network = load_network(subject.model.stem).eval().to(self.device, self._dtype)
        self._network = torch.compile(network, mode="reduce-overhead" if subject.on_gpu else None)

    def feed(self, inputs: Tensors) -> Tensors:
        return {
            n: x.to(self.device, self._dtype if x.is_floating_point() else None) for n, x in inputs.items()
        }

    @torch.no_grad()
    def __call__(self, inputs: Tensors) -> dict[str, torch.Tensor]:
        watch_step("in torch.compile", extra_seconds=_COMPILE_SECONDS)
        feed = self.feed(inputs)
        if "images" in feed:
            return {self._outputs[0]: self._network(feed["images"])}
        results = self._network(**feed)
        return {name: results[name] for name in self._outputs}


def load_network(name: str) -> Any:
    if name == "resnet18":
        import timm

        return timm.create_model("resnet18.a1_in1k", pretrained=True)
    import transformers

    kind, repository = _HUB_MODELS[name]
    network = getattr(transformers, kind).from_pretrained(repository)
    return network.encoder if name == "whisper_enc" else network


def milliseconds(runners: Sequence[Runner], inputs: Arrays) -> list[float]:
    """The first's median, and the others' by their ratios to it in each turn. Inputs are on the device."""
    feeds = [as_tensors(inputs, runner.device) for runner in runners]
    calls = [
        partial(r, r.feed(x) if isinstance(r, Compiled) else x) for r, x in zip(runners, feeds, strict=True)
    ]
    for call in calls * 3:  # torch.compile records its CUDA graph in a later call than the first.
        call()
    turns = time_in_turns(calls, _SECONDS, _ERROR)
    return [turns.timings[0].median_ms * ratio for ratio in turns.ratios]


def int8_on_the_cpu(subject: Subject) -> Finding:
    rows = Rows(input_specs(open_model(subject.model)), subject.inputs, {})
    held_out = rows.take(rows.judged)
    plain = to_int8(subject.model, [as_tensors(rows.take(rows.calibration))])
    runners = [open_runner(subject.model, "ort-cpu"), open_runner(plain, "ort-cpu"), subject.open_tuned()]
    exact, *others = (run_on(runner, [held_out])[0] for runner in runners)
    before, after = (_least_cosine(exact, outputs) for outputs in others)
    fp32_ms, plain_ms, tuned_ms = milliseconds(runners, subject.inputs)
    text = (
        f"cosine {after:.4f} on {len(rows.judged)} held-out rows, at {fp32_ms / tuned_ms:.2f} times FP32's "
        f"speed ({tuned_ms:.1f} ms for {fp32_ms:.1f}); untuned: {before:.4f}, {fp32_ms / plain_ms:.2f} times"
    )
    is_int8 = read_tuned(subject.tuned).form.precision == "int8"
    return Finding(text, is_int8 and after >= LEAST_COSINE and tuned_ms < fp32_ms)


def fp16_transcripts(subject: Subject) -> Finding:
    recipe, task, inputs = read_tuned(subject.tuned), subject.task(), subject.inputs
    if not recipe.engine:
        return Finding("no engine was written", False)
    runners: list[Runner]
    if subject.on_gpu:
        runners = [subject.open_tuned(), open_plan(build_plan(to_fp16(subject.model), shapes=recipe.shapes))]
    else:
        runners = [
            EmulatedRunner(m)
            for m in (open_model(subject.tuned / recipe.engine.model), to_fp16(subject.model))
        ]
    change, in_fp16 = (task(run_on(runner, [inputs])[0]) for runner in runners)
    text = f"{recipe.engine.form} changes {change or 'nothing'}, and all-FP16 {in_fp16 or 'nothing'}"
    if not subject.on_gpu:
        return Finding(f"{text}, in emulation; speed needs a GPU", False if change else None)
    tuned_ms, fp16_ms = milliseconds(runners, inputs)
    text += f"; {fp16_ms / tuned_ms:.0%} of all-FP16's speed ({tuned_ms:.2f} ms for {fp16_ms:.2f})"
    return Finding(text, not change and fp16_ms / tuned_ms >= SHARE_OF_FP16)


def speed(subject: Subject) -> Finding:
    """The peers are timed whatever their answers. The tuned model's must not move."""
    ort = open_runner(subject.model, *(("ort-cuda", "fp16") if subject.on_gpu else ("ort-cpu", "fp32")))
    runners, task = [subject.open_tuned(), ort, Compiled(subject)], subject.task()
    outputs = (run_on(runner, [subject.inputs])[0] for runner in runners)
    changes = [task({name: x.astype(np.float32) for name, x in each.items()}) for each in outputs]
    times = milliseconds(runners, subject.inputs)
    entries = zip(("tuned", ort.backend, Compiled.backend), times, changes, strict=True)
    text = "; ".join(
        f"{name} {ms:.2f} ms{f' (changes {moved})' * bool(moved)}" for name, ms, moved in entries
    )
    return Finding(text, not changes[0], (times[1] / times[0], times[2] / times[0]))


def _least_cosine(expected: Arrays, actual: Arrays) -> float:
    """Of the outputs. Each has the mean over its vectors, padding included."""
    unit = [
        {n: x / np.linalg.norm(x, axis=-1, keepdims=True) for n, x in y.items()} for y in (expected, actual)
    ]
    return min(float((unit[0][name] * unit[1][name]).sum(-1).mean()) for name in expected)


_MEASURES: Mapping[str, Callable[[Subject], Finding]] = {
    "int8": int8_on_the_cpu,
    "fp16": fp16_transcripts,
    "speed": speed,
}


def tune_and_measure(target: str, subject: Subject, minutes: float) -> Finding:
    """Every row of the zoo's file is one batch, for the tuned model and for its peers."""
    backend = {"int8": "ort-cpu", "fp16": "tensorrt", "speed": None}[target] if subject.on_gpu else "ort-cpu"
    try:
        report = tune_model(
            subject.model,
            subject.tuned,
            inputs=subject.inputs,
            batch=len(next(iter(subject.inputs.values()))),
            precisions=None if target == "speed" else [target],
            backend=backend,
            minutes=minutes,
            progress=sys.stderr,
        )
        print(report, file=sys.stderr)
        if not report.recipe:
            return Finding("nothing met the limits", False)
        # The function must be known by its module's name there, which is not __main__.
        from benchmarks import tune

        with closing(Worker()) as worker:
            finding = worker.call(tune._MEASURES[target], tune.Subject(*subject))
    except LabError as error:
        return Finding(f"failed: {error}", False)
    return finding._replace(text=f"{report.recipe.form} on {report.recipe.backend}: {finding.text}")


def mean_speedups(findings: Sequence[Finding], on_gpu: bool) -> Finding:
    """A model that failed counts against the target, and so does one that was left out."""
    if not (measured := [finding.speedups for finding in findings if finding.speedups]):
        return Finding("no model was timed", False)
    over_ort, over_torch = map(statistics.geometric_mean, zip(*measured, strict=True))
    text = (
        f"geometric mean of {len(measured)}: {over_ort:.2f} times ORT, {over_torch:.2f} times torch.compile"
    )
    if not on_gpu or len(findings) < len(MODELS["speed"]):
        return Finding(text, None)
    return Finding(text, all(f.holds for f in findings) and over_ort >= OVER_ORT and over_torch > 1)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.tune", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="from `python -m benchmarks.zoo export`")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(MODELS['speed'])}")
    parser.add_argument("--targets", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--minutes", type=float, default=5, help="for each search; default: %(default)s")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="keep the tuned folders there, and resume them"
    )
    parser.add_argument("--cpu", action="store_true", help="try the targets that need a GPU without one")
    options = parser.parse_args(arguments)
    if unknown := {*options.names} - {*MODELS["speed"]}:
        parser.error(f"{min(unknown)} is none of {', '.join(MODELS['speed'])}")
    jobs = [(t, name) for t in options.targets for name in MODELS[t] if name in (options.names or [name])]
    if not jobs:
        parser.error("none of these models belongs to these targets")
    if missing := sorted({name for _, name in jobs if not (options.folder / f"{name}.npz").exists()}):
        parser.error(f"first run: python -m benchmarks.zoo export {options.folder} {' '.join(missing)}")
    on_gpu = not options.cpu and {"tensorrt", "ort-cuda"} <= {*available_backends()}
    if not (on_gpu or options.cpu or options.targets == ["int8"]):
        parser.error("fp16 and speed need an NVIDIA GPU, TensorRT and onnxruntime-gpu. To try them: --cpu")

    def show(label: str, finding: Finding) -> Finding:
        word = {True: "holds", False: "MISSED", None: "undecided"}[finding.holds]
        print(f"{word:10}{label}: {finding.text}", flush=True)
        return finding

    findings: dict[str, list[Finding]] = {target: [] for target, _ in jobs}
    with tempfile.TemporaryDirectory() as scratch:
        for target, name in jobs:
            tuned = Path(options.out or scratch, f"{name}-{target}").absolute()
            subject = Subject(options.folder.absolute() / f"{name}.onnx", tuned, on_gpu)
            findings[target].append(
                show(f"{target}, {name}", tune_and_measure(target, subject, options.minutes))
            )
    if "speed" in findings:
        findings["speed"].append(show("speed", mean_speedups(findings["speed"], on_gpu)))
    return int(any(finding.holds is False for each in findings.values() for finding in each))


if __name__ == "__main__":
    raise SystemExit(main())
