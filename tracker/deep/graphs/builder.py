"""Layer-by-layer construction of an ONNX graph. A tensor is represented by its name, a string."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

FloatArray = NDArray[np.floating[Any]]
Weights = Mapping[str, FloatArray]

# Without VNNI, x86 adds two products of a uint8 and an int8 in 16 bits, and saturates. Seven-bit weights
# cannot reach that limit, so every processor computes the same integers.
_MAX_QUANTISED_WEIGHT = 63
_RUNTIME_DOMAIN = "com.microsoft"


class Affine(NamedTuple):
    """The map `x @ matrix + bias`, with `matrix` of shape (inputs, outputs)."""

    matrix: FloatArray
    bias: FloatArray

    def compose(self, other: "Affine") -> "Affine":
        """Return the single affine map that applies this one and then `other`."""
        second = other.matrix.astype(np.float64)
        return Affine(self.matrix @ second, self.bias @ second + other.bias)

    def select_outputs(self, indices: slice | NDArray[np.intp]) -> "Affine":
        """Return the map that computes only the outputs at `indices`, in that order."""
        return Affine(self.matrix[:, indices], self.bias[indices])

    def scale_outputs(self, factor: float | FloatArray) -> "Affine":
        """Return the map whose outputs are multiplied by `factor`."""
        return Affine(self.matrix * factor, self.bias * factor)


class GraphBuilder:
    """Collects nodes and constants. Layers read `weights` by checkpoint name. See `build_graphs`."""

    def __init__(self, weights: Weights, quantise: bool) -> None:
        self.weights = weights
        self._quantise = quantise
        self._inputs: list[ValueInfoProto] = []
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def add_input(self, name: str, dtype: type, shape: Sequence[int | str]) -> str:
        """Declare the input `name` of `dtype` and `shape`, in which a string is a dynamic dimension."""
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def add_node(self, op_type: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Add an `op_type` node and return its output. `inputs` other than names become constants."""
        output = f"{op_type}_{len(self._nodes)}"
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        self._nodes.append(helper.make_node(op_type, names, [output], name=output, **attributes))
        return output

    def add(self, first: str | ArrayLike, second: str | ArrayLike) -> str:
        """Return `first + second`, with broadcasting."""
        return self.add_node("Add", first, second)

    def reshape(self, x: str, *shape: int) -> str:
        """Reshape `x` to `shape`, in which -1 is inferred and 0 keeps the input's dimension."""
        return self.add_node("Reshape", x, shape)

    def slice(self, x: str, start: int, stop: int, axis: int) -> str:
        """Return the elements of `x` from `start` up to `stop` along `axis`."""
        return self.add_node("Slice", x, [start], [stop], [axis])

    def get_affine(self, name: str) -> Affine:
        """Return the checkpoint's linear layer or 1 x 1 convolution `name`."""
        matrix = self.weights[f"{name}.weight"]
        return Affine(matrix.reshape(len(matrix), -1).T, self.weights[f"{name}.bias"])

    def apply_linear(self, x: str, layer: str | Affine, keep_float: bool = False) -> str:
        """Apply `layer` to the last axis of `x`. With `keep_float`, it is not quantized."""
        matrix, bias = self.get_affine(layer) if isinstance(layer, str) else layer
        if keep_float or not self._quantise:
            return self.add(self.add_node("MatMul", x, matrix), bias)
        scales = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / _MAX_QUANTISED_WEIGHT
        quantised_matrix = np.rint(matrix / scales).astype(np.int8)
        return self.add_node(
            "DynamicQuantizeMatMul", x, quantised_matrix, scales, "", bias, domain=_RUNTIME_DOMAIN
        )

    def apply_convolution(self, x: str, name: str, stride: int = 1, groups: int = 1) -> str:
        """Apply the padded convolution `name` to `x` of shape (1, channels, height, width)."""
        kernel = self.weights[f"{name}.weight"]
        bias = self.weights[f"{name}.bias"]
        pads = [kernel.shape[-1] // 2] * 4
        return self.add_node("Conv", x, kernel, bias, strides=[stride] * 2, pads=pads, group=groups)

    def apply_layer_norm(self, x: str, name: str, epsilon: float = 1e-5) -> str:
        """Apply the layer normalization `name` to the last axis of `x`."""
        gain = self.weights[f"{name}.weight"]
        bias = self.weights[f"{name}.bias"]
        return self.add_node("LayerNormalization", x, gain, bias, epsilon=epsilon)

    def apply_gelu(self, x: str) -> str:
        """Apply the Gaussian error linear unit to `x`."""
        return self.add_node("Gelu", x)

    def apply_attention(self, queries: str, keys: str, values: str, head_count: int) -> str:
        """Apply multi-head attention to `queries`, `keys` and `values` of (windows, tokens, channels)."""
        return self.add_node(
            "MultiHeadAttention", queries, keys, values, num_heads=head_count, domain=_RUNTIME_DOMAIN
        )

    def build_model(self, name: str, outputs: Mapping[str, str]) -> ModelProto:
        """Return the model `name`. `outputs` maps each float32 output's name to its tensor."""
        identity_nodes = [helper.make_node("Identity", [value], [key]) for key, value in outputs.items()]
        output_infos = [helper.make_tensor_value_info(key, TensorProto.FLOAT, None) for key in outputs]
        graph = helper.make_graph(
            self._nodes + identity_nodes, name, self._inputs, output_infos, self._constants
        )
        operator_sets = [helper.make_opsetid("", 20), helper.make_opsetid(_RUNTIME_DOMAIN, 1)]
        return helper.make_model(graph, opset_imports=operator_sets, ir_version=10)

    def _add_constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        name = f"constant_{len(self._constants)}"
        if array.dtype.kind == "f":
            array = array.astype(np.float32)
        self._constants.append(numpy_helper.from_array(array, name))
        return name
