"""Reading, walking and editing ONNX graphs."""
