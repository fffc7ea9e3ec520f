"""What is known of a fallback node's outputs, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx_support import assert_matches_peer, model, peer

import webnn
from webnn.onnx import InferenceSession

X = np.float32([[1, -2, 3], [0, 1, 0]])
TREE = """nodes_treeids = [0], nodes_nodeids = [0], nodes_featureids = [0], nodes_modes = ["LEAF"],
    nodes_values = [0.0], nodes_truenodeids = [0], nodes_falsenodeids = [0]"""
ML = {
    "y = Scaler<offset = [1.0], scale = [2.0]>(x)": ["n", 3],
    "y = Imputer<imputed_value_floats = [7.0], replaced_value_float = 0.0>(x)": ["n", 3],
    'y = Normalizer<norm = "L2">(x)': ["n", 3],
    "y = Binarizer(x)": ["n", 3],
    "y = FeatureVectorizer<inputdimensions = [3, 2]>(x, x)": ["n", 5],
    "y = ArrayFeatureExtractor(x, columns)": ["n", 2],
    "y = LinearRegressor<coefficients = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], targets = 2>(x)": ["n", 2],
    "y = SVMRegressor<coefficients = [1.0, 2.0, 3.0], rho = [0.0], kernel_params = [0.0, 0.0, 0.0]>(x)": ["n", 1],
    f"""y = TreeEnsembleRegressor<{TREE}, n_targets = 2,
        target_treeids = [0], target_nodeids = [0], target_ids = [1], target_weights = [5.0]>(x)""": ["n", 2],
    """l, y = LinearClassifier<coefficients = [1.0, 2.0, 3.0], intercepts = [0.0],
        classlabels_ints = [0, 1]>(x)""": ["n", None],
    f"""l, y = TreeEnsembleClassifier<{TREE}, classlabels_int64s = [0, 1, 2],
        class_treeids = [0], class_nodeids = [0], class_ids = [1], class_weights = [1.0]>(x)""": ["n", None],
    """y, s = SVMClassifier<coefficients = [1.0, 2.0, 3.0, 0.0, 1.0, 0.0], rho = [0.0], classlabels_ints = [0, 1],
        kernel_params = [0.0, 0.0, 0.0]>(x)""": ["n"],
}  # fmt: skip


def followed(node, inputs="float[n, 3] x", declared=None, **weights):
    """The node, which gives `y`, and then one that WebNN has. The output has no declared shape, unless one is given."""
    after = "f = Cast<to = 1>(y)  [after] z = Neg(f)"
    proto = model(f"g ({inputs}) => (float[{declared or ''}] z) {{ {node}  {after} }}", **weights)
    proto.opset_import.add(domain="ai.onnx.ml", version=1)
    if declared is None:
        proto.graph.output[0].type.tensor_type.ClearField("shape")
    return proto


def runs_on_webnn(session):
    return any("after" in part.nodes for part in session.partitions if part.kind == "webnn")


@pytest.mark.parametrize("node", ML, ids=lambda node: node.split()[node.split().index("=") + 1].partition("<")[0])
def test_shapes_after_the_operators_of_ai_onnx_ml(node):
    text, columns = node.replace("= ", "= ai.onnx.ml.", 1), np.int64([2, 0])
    session = assert_matches_peer(followed(text, columns=columns), {"x": X}, {"x": X[:1]})
    assert (session.get_outputs()[0].shape, runs_on_webnn(session)) == (ML[node], True)


@pytest.mark.parametrize("node", [x for x in ML if "Extractor" in x or "LinearR" in x or "SVM" in x or "Scaler" in x])
def test_a_vector_is_one_sample(node):
    proto = followed(node.replace("= ", "= ai.onnx.ml.", 1), "float[3] x", columns=np.int64([2, 0]))
    assert runs_on_webnn(assert_matches_peer(proto, {"x": X[0]}))


@pytest.mark.parametrize(
    ("node", "steering", "shape"),
    [
        ("y = ReduceSum(x, s)", [1], [None, None]),
        ("y = ReduceMax<keepdims = 0>(x, s)", [0], [None]),
        ("y = Unsqueeze(x, s)", [0, 3], [None] * 4),
        ("u = Unsqueeze(x, s)  y = Squeeze(u, s)", [1], [None] * 2),
        ("y, rest = Split<axis = -1>(x, s)", [1, 2], ["n", None]),
        ("y = CenterCropPad(x, s)", [1, 5], [None, None]),
        ("n = Squeeze(s)  y = HannWindow(n)", [4], [None]),
        ('y = com.microsoft.CDist<metric = "sqeuclidean">(x, x)', [0], ["n", "n"]),
        ("y = com.microsoft.Trilu(x)", [0], ["n", 3]),
    ],
)
def test_ranks_after_other_fallback_nodes(node, steering, shape):
    proto = followed(node, f"float[n, 3] x, int64[{len(steering)}] s")
    session = assert_matches_peer(proto, {"x": X, "s": np.int64(steering)})
    assert (session.get_outputs()[0].shape, runs_on_webnn(session)) == (shape, True)


@pytest.mark.parametrize("axes", [[0, 1], [1, -1]])
def test_axes_from_data_may_name_one_twice(axes):
    proto = followed("y = ReduceSum<keepdims = 0>(x, s)", "float[n, 3] x, int64[2] s")
    assert_matches_peer(proto, {"x": X, "s": np.int64(axes)})


def test_a_declared_size_is_shown_where_none_is_known_but_is_never_computed_with():
    proto = followed("y = Reshape(x, s)", "float[n, 3] x, int64[2] s", declared="?, 2")
    session = InferenceSession(proto)
    assert session.get_outputs()[0].shape == peer(proto).get_outputs()[0].shape == [None, 2]
    assert session.run(None, {"x": X, "s": [1, 6]})[0].tolist() == (-X).reshape(1, 6).tolist()
    assert InferenceSession(followed("y = Mod<fmod = 1>(x, x)", declared="1, 3")).get_outputs()[0].shape == ["n", 3]


def test_a_wrongly_declared_rank_is_an_error_rather_than_a_wrong_result():
    proto = followed("r = Reshape(x, s)  y = Softmax(r)", "float[n, 3] x, int64[k] s")
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("r", 1, [2, 3]))
    session = assert_matches_peer(proto, {"x": X, "s": np.int64([3, 2])})
    with pytest.raises(webnn.OperationError, match=r"gave shape \[1, 2, 3\], but .* declares"):
        session.run(None, {"x": X, "s": [1, 2, 3]})
