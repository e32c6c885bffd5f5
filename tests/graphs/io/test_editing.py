import numpy as np
import onnx
import onnx_ir as ir
import pytest

from helpers.graphs.io.editing import typed_copy


@pytest.mark.parametrize("least_opset", [0, 22])
def test_a_typed_copy_has_the_shapes_and_its_own_large_weights(graph, least_opset):
    weight = np.random.default_rng(0).random((64, 32), np.float32)
    model = graph("g (float[2,64] x) => (float[2,32] y) { product = MatMul(x, w)  y = Relu(product) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    before = model.SerializeToString()
    copy = typed_copy(model, least_opset=least_opset)
    assert copy.graph[0].outputs[0].shape == [2, 32]
    copy.graph.initializers["w"].name = "renamed"
    (kept,) = ir.to_proto(copy).graph.initializer
    assert np.array_equal(onnx.numpy_helper.to_array(kept), weight)
    assert model.SerializeToString() == before
