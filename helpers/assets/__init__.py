"""The data that the lessons use offline. docs/credits.md gives each file's source and terms."""

from pathlib import Path

_FOLDER = Path(__file__).parent

DEMO_VIDEO = _FOLDER / "walkers.mp4"
"""A short clip of people walking."""
DEMO_SPEECH = _FOLDER / "speech.opus"
"""Three synthesized sentences, of three seconds each."""
PERSON_WEIGHTS = _FOLDER / "solov2-person.safetensors"
PERSON_RANGES = _FOLDER / "solov2-person-ranges.json"
"""Of that model's activations, for INT8. `tools/calibrate_person_model.py` writes it."""
MNIST_DIGITS = _FOLDER / "mnist-5000.npz"
GLOSSARY_SEARCH = _FOLDER / "glossary-search.json"
DIGIT_WEIGHTS = _FOLDER / "digit-net.safetensors"
DETECTOR_WEIGHTS = _FOLDER / "digit-detector.safetensors"
CPP_EXAMPLE = _FOLDER / "cpp"
"""The folder of lesson 05's C++ program and its CMake file."""
GPU_OUTPUTS = _FOLDER / "gpu_outputs.json"
