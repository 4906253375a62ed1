"""The inputs for each of the two models, where an option has fixed, removed or added an input."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto

from folding.graph.annotations import InputAxis, axis_name, declared_dims, fixed_size
from folding.graph.binding import fitted
from folding.graph.interface import fix_axes, input_named, retain
from folding.shapes.dims import Atom, Dim, evaluated
from folding.storage.model import StoredModel
from onnxfold.checking.runtime import Feeds
from passes.interface import apply_interface
from passes.options import Options

ClosedAxes = Mapping[tuple[str, int], Dim]  # for axes of inputs that one number fills: their sizes, by the other inputs


class Feeding:
    """The inputs of a check are those of `graph`. Both models' are made from them."""

    def __init__(self, original: StoredModel, result: GraphProto, options: Options, closed: ClosedAxes) -> None:
        self._closed = closed
        stored = {tensor.name for tensor in original.proto.graph.initializer}
        inner = set(options.inputs or ()) - ({info.name for info in original.proto.graph.input} - stored)
        if inner & {*options.input_shape, *options.input_value}:
            # No input need make the whole model compute such inner values, so its part stands in for it.
            original, inner = _copy(original), set()
            apply_interface(original, options)
            options = Options(drop_unread_inputs=True)
        self.original = original
        self._slices = options.output_slices
        self.cut = sorted(inner)  # the values that the original must give out for the result to take in
        self._taken = [info.name for info in result.input]
        self._bound: Feeds = {}
        self._shaped: set[str] = set()  # bound inputs that are fed all the same, since nothing else tells their shapes
        self.graph = result
        if options.input_value or options.inputs is not None or options.drop_unread_inputs:
            self.graph = _copy(original).proto.graph
            self._specialise(options)
            constant = stored - {*self._taken, *self._bound}  # in the result, so the original must keep its default
            retain(self.graph.input, lambda info: info.name not in constant)

    def _specialise(self, options: Options) -> None:
        graph, distinct = self.graph, options.distinct_dims
        fix_axes(graph, options.input_shape, options.dim, distinct)
        for name, value in options.input_value.items():
            info = input_named(graph, name)
            self._bound[info.name] = fitted(info, np.asarray(value))
        fix_axes(graph, {name: array.shape for name, array in self._bound.items() if array.ndim}, {}, distinct)
        shared = {
            axis_name(dim) for info in graph.input if info.name not in self._bound for dim in declared_dims(info) or ()
        }
        for name in self._bound:
            dims = enumerate(declared_dims(input_named(graph, name)) or ())
            names = {axis_name(dim) for i, dim in dims if fixed_size(dim) is None and (name, i) not in self._closed}
            if names and (distinct or not names <= shared - {""}):
                self._shaped.add(name)
            else:
                graph.initializer.add(name=name)  # an input with a default is neither generated nor asked for

    def for_original(self, feeds: Feeds) -> Feeds:
        if not self._bound:
            return feeds
        shapes = {tensor.name: tuple(tensor.dims) for tensor in self.graph.initializer}
        shapes |= {name: value.shape for name, value in feeds.items() if isinstance(value, np.ndarray)}
        sizes = {
            axis_name(dim): size
            for info in reversed(self.graph.input)  # the first axis of a name gives the size
            if info.name not in self._bound
            for dim, size in zip(declared_dims(info) or (), shapes.get(info.name, ()))
        }

        def size_of(atom: Atom) -> int:
            axis = atom.origin
            return shapes[axis.input][axis.axis] if isinstance(axis, InputAxis) and axis.input in shapes else 1

        filled = {}
        for name, array in self._bound.items():
            dims = declared_dims(input_named(self.graph, name)) or ()
            named = [sizes.get(axis_name(dim), 1) if fixed_size(dim) is None else dim.dim_value for dim in dims]
            guessed = shapes[name] if name in self._shaped else named
            shape = [evaluated(self._closed.get((name, axis), size), size_of) for axis, size in enumerate(guessed)]
            filled[name] = np.broadcast_to(array, shape).copy()
        return feeds | filled

    def read_parts(self, answer: Any) -> Any:
        """Cut the outputs of the original down to the parts that `output_slice` names. A failure passes through."""
        for name, index in self._slices.items() if isinstance(answer, dict) else ():
            try:
                answer[name] = np.asarray(answer[name][index])
            except (IndexError, TypeError) as error:
                return f'its output "{name}" does not have that part: {error}'
        return answer

    def for_result(self, feeds: Feeds, computed: Feeds) -> Feeds:
        """Give the result's inputs. `computed` is what the original gave for these feeds."""
        known = feeds | {name: computed[name] for name in self.cut}
        return {name: known[name] for name in self._taken if name in known}


def _copy(model: StoredModel) -> StoredModel:
    copy = model.with_proto(ModelProto.FromString(model.proto.SerializeToString()))
    copy.path = None  # its files no longer hold it once it is edited
    return copy
