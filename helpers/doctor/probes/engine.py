"""The TensorRT that the lessons would use, driven as they drive it."""

from helpers.base.gpu import gpu_usable, why_no_gpu
from helpers.base.tensorrt_trial import read_trial
from helpers.doctor.probe_process import check
from helpers.doctor.probes.known_answers import IMAGE, SUMMING_WINDOWS, WINDOW_SUMS, expect


def probe() -> None:
    with check("tensorrt-setup", required=True):
        import onnx.parser
        import torch

        from helpers.engines import EngineRunner, build_plan, library
    with check("tensorrt", required=True) as facts:
        facts.update(why=library.why_this_tensorrt(), no_gpu=why_no_gpu())
        if (trial := read_trial()) and not trial.passed:
            facts["failed_trial"] = {"reason": trial.reason, "retry": trial.retry}
        if library.tensorrt_installed():
            trt = library.import_tensorrt()
            facts.update(name=library.tensorrt_name(), module=trt.__name__, version=trt.__version__)
    if not (library.tensorrt_installed() and (gpu_usable() or library.is_rtx())):
        return
    with check("tensorrt-build", required=True) as facts:
        plan = build_plan(onnx.parser.parse_model(SUMMING_WINDOWS))
        facts["bytes"] = len(plan)
    if gpu_usable():
        with check("tensorrt-run"):
            runner = EngineRunner(plan)
            expect(runner({"x": torch.tensor(IMAGE)})["y"], WINDOW_SUMS)
