"""An ONNX graph that is written operator by operator. Nothing is traced, so no length is ever baked in."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

OPSET, IR_VERSION = 20, 9
FLOAT, INT, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL

Value = str
"""The name of an input, a constant or a result."""
Shape = Sequence[int | str | None]


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.constants: list[onnx.TensorProto] = []

    def input(self, name: str, kind: int, shape: Shape) -> Value:
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, value: Any) -> Value:
        array = value.detach().cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, name: str, *inputs: Any, **attributes: Any) -> Value:
        """An input that is not a `Value` becomes a constant."""
        return self.ops(1, name, *inputs, **attributes)[0]

    def ops(self, results: int, name: str, *inputs: Any, **attributes: Any) -> list[Value]:
        given = [one if isinstance(one, Value) else self.constant(one) for one in inputs]
        made = [f"{name}{len(self.nodes)}_{place}" for place in range(results)]
        self.nodes.append(helper.make_node(name, given, made, **attributes))
        return made

    def model(self, outputs: Mapping[str, tuple[Value, int, Shape]]) -> onnx.ModelProto:
        names = {value: name for name, (value, _, _) in outputs.items()}
        for values in (values for node in self.nodes for values in (node.input, node.output)):
            values[:] = [names.get(value, value) for value in values]
        described = [helper.make_tensor_value_info(name, kind, shape) for name, (_, kind, shape) in outputs.items()]
        graph = helper.make_graph(self.nodes, "qtuning", self.inputs, described, self.constants)
        domains = sorted({node.domain for node in self.nodes})
        versions = [helper.make_opsetid(domain, 1 if domain else OPSET) for domain in domains]
        return helper.make_model(graph, opset_imports=versions, ir_version=IR_VERSION, producer_name="qtuning")
