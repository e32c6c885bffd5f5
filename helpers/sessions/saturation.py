"""Whether this CPU needs ORT's setting against INT8 saturation. It needs nothing but ORT.

On x86 without VNNI, ORT's quickest kernels sum pairs of products in 16 bits. The setting takes slower
ones, and can do so where nothing would saturate: ResNet-50 then takes over twice as long.
"""

import base64
from collections.abc import Mapping
from functools import cache

import onnxruntime as ort

SETTING = "session.x64quantprecision"
SEVEN_BIT_WEIGHTS = "trtlab.seven_bit_weights"
"""A model with this key in its metadata cannot saturate."""
PROBE_TEXT = """<ir_version: 9, opset_import: ["": 18]> g () => (bool saturates) {
    s = Constant<value_ints = [16, 16]>()  exact = Constant<value = int32 {518160}>()
    x = ConstantOfShape<value = uint8[1] {255}>(s)  w = ConstantOfShape<value = int8[1] {127}>(s)
    y = MatMulInteger(x, w)  least = ReduceMin<keepdims = 0>(y)  saturates = Less(least, exact) }"""
PROBE = base64.b64decode(
    "CAk6uAIKJBIBcyIIQ29uc3RhbnQqEwoKdmFsdWVfaW50c0AQQBCgAQc6AAoqEgVleGFjdCIIQ29uc3RhbnQqFQoFdmFsdWUqCRAG"
    "KgOQ0B9CAKABBDoACjEKAXMSAXgiD0NvbnN0YW50T2ZTaGFwZSoWCgV2YWx1ZSoKCAEQAioC/wFCAKABBDoACjAKAXMSAXciD0Nv"
    "bnN0YW50T2ZTaGFwZSoVCgV2YWx1ZSoJCAEQAyoBf0IAoAEEOgAKGgoBeAoBdxIBeSINTWF0TXVsSW50ZWdlcjoACigKAXkSBWxl"
    "YXN0IglSZWR1Y2VNaW4qDwoIa2VlcGRpbXMYAKABAjoACiEKBWxlYXN0CgVleGFjdBIJc2F0dXJhdGVzIgRMZXNzOgASAWdiEwoJ"
    "c2F0dXJhdGVzEgYKBAgJEgBCBAoAEBI="
)
"""`PROBE_TEXT` as a file, for a package, which lacks ONNX's parser."""


@cache
def int8_saturates() -> bool:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return bool(ort.InferenceSession(PROBE, options, ["CPUExecutionProvider"]).run(None, {})[0])


def needed_here(settings: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in settings.items() if key != SETTING or int8_saturates()}
