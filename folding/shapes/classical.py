"""Shape rules for `ai.onnx.ml`, as onnxruntime sizes the results. Imported when a model has such an op."""

from onnx import TensorProto

from folding.dtypes import FLOAT, INT64, STRING
from folding.errors import Reason, require, required
from folding.shapes.dims import Dim, product
from folding.shapes.elementwise import like_first
from folding.shapes.facts import Fact
from folding.shapes.registry import ShapeOrFact, Site, shape_rule


def _kinds(names: str) -> list[str]:
    return [f"ai.onnx.ml::{name}" for name in names.split()]


def _samples(data: Fact) -> Dim:
    """Count the samples in the data. A vector is one sample."""
    shape = required(data.shape)
    require(len(shape) in (1, 2), Reason.RANK_MISMATCH, "the samples have rank {}", len(shape))
    return shape[0] if len(shape) == 2 else 1


shape_rule(*_kinds("Binarizer Imputer Normalizer Scaler"))(like_first)


@shape_rule(*_kinds("LabelEncoder CategoryMapper"))
def encode(site: Site, data: Fact) -> ShapeOrFact:
    values = site.attributes.get("values_tensor")
    if isinstance(values, TensorProto):
        return Fact(values.data_type, data.shape)
    for name, dtype in (("values_floats", FLOAT), ("values_int64s", INT64), ("values_strings", STRING)):
        if name in site.attributes:
            return Fact(dtype, data.shape)
    maps_categories = site.operation.op_type == "CategoryMapper" or site.version == 1
    return Fact({INT64: STRING, STRING: INT64}.get(data.dtype, 0) if maps_categories else 0, data.shape)


@shape_rule(*_kinds("OneHotEncoder"))
def one_hot(site: Site, data: Fact) -> ShapeOrFact:
    categories = site.attributes.get("cats_int64s") or site.attributes.get("cats_strings")
    return *required(data.shape), len(required(categories))


@shape_rule(*_kinds("ArrayFeatureExtractor"))
def extract(site: Site, data: Fact, indices: Fact) -> ShapeOrFact:
    return *(required(data.shape)[:-1] or (1,)), product(required(indices.shape))


@shape_rule(*_kinds("FeatureVectorizer"))
def join(site: Site, first: Fact, *others: Fact) -> ShapeOrFact:
    return _samples(first), sum(required(site.attributes.get("inputdimensions")))


@shape_rule(*_kinds("LinearRegressor SVMRegressor TreeEnsembleRegressor TreeEnsemble"))
def regress(site: Site, data: Fact) -> ShapeOrFact:
    count = "n_targets" if site.operation.op_type.startswith("Tree") else "targets"
    return _samples(data), site.attributes.get(count, 1)


@shape_rule(*_kinds("LinearClassifier SVMClassifier TreeEnsembleClassifier"))
def classify(site: Site, data: Fact) -> list[ShapeOrFact]:
    get = site.attributes.get
    labels = required(get("classlabels_strings") or get("classlabels_ints") or get("classlabels_int64s"))
    if site.operation.op_type == "LinearClassifier":
        lines = len(get("intercepts", ()))
        for_each_class = lines == len(labels) > 1 or (lines, len(labels)) == (1, 2)
    elif site.operation.op_type == "SVMClassifier":
        for_each_class = bool(get("prob_a") and get("vectors_per_class"))  # else there may be a score for each pair
    else:
        for_each_class = True
    samples, scores = _samples(data), len(labels) if for_each_class else site.algebra.fresh()
    return [Fact(STRING if get("classlabels_strings") else INT64, (samples,)), (samples, scores)]
