"""Guesses for the attributes and inputs of a node, by their type and their name. A guess need not be valid.

An attribute and an input of one name share a guess, since many attributes became inputs in a later opset.
"""

import re

import numpy as np
from onnx import helper, numpy_helper

from fuzzing.builder import MAX, MIN, Rejected
from fuzzing.drawn.schemas import DTYPES, VARIADIC, choices, documented_shapes, dtypes_of


def some_dtype(b, allowed):
    """One of the allowed dtypes. It is float32 in half of the draws, as in most models."""
    return np.dtype("f4") if np.dtype("f4") in allowed and b.chance() else b.choice(allowed)


def small_numbers(b, shape, dtype):
    """Halves or small integers, whose sums and products are exact. Bytes may also use their whole range."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(b.rng.integers(b.choice([-4, -4, 1]), 5, shape) / b.choice([1, 2]), dtype)
    if dtype.kind == "b":
        return np.asarray(b.rng.random(shape) < 0.5)
    if dtype.itemsize == 1 and b.chance():
        return np.asarray(b.rng.integers(0, 256, shape)).astype(dtype)
    return np.asarray(b.rng.integers(-4 if dtype.kind == "i" and b.chance() else 0, 8, shape), dtype)


class Guesser:
    """Guesses for a node on the array `x`, which try to suit the arguments that it has been `given` so far."""

    def __init__(self, b, schema, x, given):
        self.b, self.schema, self.x, self.given = b, schema, x, given
        self.spatial = x.shape[2:]
        self.channels = x.shape[1] if x.ndim > 1 else 1

    def attribute(self, name):
        b, attribute = self.b, self.schema.attributes[name]
        kind = attribute.type.name
        if name == "equation":
            return self._equation()
        if kind == "INT":
            return self._integer(name, attribute)
        if kind == "INTS":
            return [int(n) for n in self._list(name) or self._any_list()]
        if kind == "FLOAT":
            return self._float()
        if kind == "FLOATS":
            return self._list(name) or [self._float() for _ in range(b.between(1, 3))]
        if kind == "STRING":
            words = choices(self.schema, name)  # leaving the attribute out tries its default already
            return b.choice([word for word in words if word != attribute.default_value.s.decode() or b.chance(0.3)])
        if kind == "STRINGS":
            return [b.choice(choices(self.schema, name)) for _ in range(b.choice([1, 2, 3, 4, 6]))]
        if kind == "TENSOR":
            return numpy_helper.from_array(small_numbers(b, [1], some_dtype(b, DTYPES)))
        raise Rejected

    def input(self, parameter):
        """An array, or a list of arrays for the rest of a variadic input."""
        b, name, dtype = self.b, parameter.name.lower(), self._dtype(parameter)
        if parameter.option == VARIADIC:
            return [small_numbers(b, self._like_x(), dtype) for _ in range(b.choice([0, 1, 1, 2]))]
        if name == "training_mode":
            return np.array(False)  # a node in training is random
        if listed := self._list(name):
            return np.array(listed).astype(dtype)
        if name == "axis":
            return np.array(self._axis(), dtype)
        shape = self._shape(parameter)
        if set(dtypes_of(parameter)) <= {np.dtype("i4"), np.dtype("i8")}:  # it holds positions or counts
            return np.asarray(b.rng.integers(b.choice([-1, 0, 1]), b.choice([2, 3, 4]), shape), dtype)
        return small_numbers(b, shape, dtype)

    def _dtype(self, parameter):
        known = {self.schema.inputs[0].name: self.x} | self.given
        for other in self.schema.inputs:
            if other.type_str == parameter.type_str and isinstance(known.get(other.name), np.ndarray):
                if other.name != parameter.name:
                    return known[other.name].dtype
        if parameter.option == VARIADIC:
            return self.x.dtype
        return some_dtype(self.b, dtypes_of(parameter))

    def _float(self):
        return self.b.choice([0.0, 0.25, 0.5, 1.0, 1.5, 2.0]) * self.b.choice([1, 1, -1])

    def _axis(self):
        return self.b.between(-self.x.ndim * self.b.chance(0.4), self.x.ndim - 1)

    def _integer(self, name, attribute):
        b = self.b
        if name.endswith("axis"):
            return self._axis()
        if name == "to" or name.endswith(("type", "precision")):
            return helper.np_dtype_to_tensor_dtype(some_dtype(b, DTYPES))
        if "group" in name:
            return b.choice([n for n in range(1, self.channels + 1) if self.channels % n == 0])
        if name.endswith(("size", "heads", "dim")) or name in ("k", "p") or attribute.required:
            return b.between(1, 3)
        return b.choice([0, 1, attribute.default_value.i])

    def _any_list(self):
        return [self.b.between(1, 4) for _ in range(self.b.choice([self.x.ndim, len(self.spatial), 1, 2]))]

    def _list(self, name):
        """A list for the argument of this name, or None if the name tells nothing."""
        b, x = self.b, self.x
        if name in ("perm", "axes"):
            order = [int(axis) for axis in b.rng.permutation(x.ndim)]
            return order if name == "perm" else [a - x.ndim * b.chance(0.3) for a in order[: b.between(1, x.ndim)]]
        if "kernel_shape" in self.schema.attributes or "strides" in self.schema.attributes:
            return self._window_list(name)
        sizes = [self._size(axis) for axis in np.ravel(self.given.get("axes", range(x.ndim)))]
        one_for_each_axis = {
            "starts": lambda size: b.between(-size, size - 1),
            "ends": lambda size: b.choice([size, size - 1, -1, MAX, MIN]),
            "steps": lambda size: b.choice([1, 1, 2, -1]),
            "repeats": lambda size: b.choice([1, 1, 2, 3]),
        }
        if name in one_for_each_axis:
            return [one_for_each_axis[name](size) for size in sizes]
        if name in ("sizes", "scales", "shape", "size", "output_shape"):
            kept = b.choice([0, len(sizes) - 2, len(sizes) - 1, len(sizes) - 1])
            new = [size if i < kept or b.chance(0.15) else b.between(1, 3 * size) for i, size in enumerate(sizes)]
            if name == "shape" and b.chance():
                return [*x.shape[: b.between(0, x.ndim)], *b.choice([[-1], [1, -1], [0, -1], [-1, 2]])]
            return [n / max(size, 1) for n, size in zip(new, sizes)] if name == "scales" else new
        if name == "pads":
            return [b.choice([0, 0, 0, 1, 2, -1]) for _ in sizes * 2]
        if name == "roi":
            return [b.choice([0, 0, 0.25]) for _ in sizes] + [b.choice([1, 1, 0.75, 1.5]) for _ in sizes]
        if name == "pooled_shape":
            return [b.between(1, 3) for _ in self.spatial]
        if name == "split":
            size = self._size(self.given.get("axis", 0))
            first = b.between(0, size)
            return [first, size - first]
        return None

    def _size(self, axis):
        return self.x.shape[axis] if -self.x.ndim <= axis < self.x.ndim else 1

    def _window_list(self, name):
        b, ones = self.b, [1] * len(self.spatial)
        weights = next((self.given[n] for n in ("W", "w") if n in self.given), None)
        kernel = self.given.get("kernel_shape", ones) if weights is None else weights.shape[2:]
        if name == "kernel_shape":
            return [b.between(1, 3) for _ in ones] if weights is None else list(kernel)
        if name in ("strides", "dilations"):
            return [b.choice([1, 1, 2, 2, 3]) for _ in ones]
        if name == "output_padding":
            return [b.between(0, 1) for _ in ones]
        if name == "output_shape":
            strides = self.given.get("strides", ones)
            more = b.choice([0, 0, 0, -1, 1, 2])
            return [size * stride + more for size, stride in zip(self.spatial, strides)]
        if name != "pads":
            return None
        if b.chance(0.4):
            return [b.between(0, 2) for _ in ones * 2]
        reach = [(size - 1) * dilation for size, dilation in zip(kernel, self.given.get("dilations", ones))]
        return [n // 2 for n in reach] + [n - n // 2 for n in reach]

    def _like_x(self):
        """The shape of `x`, or one that broadcasts with it, or one that differs on an axis."""
        b, shape = self.b, list(self.x.shape)
        if b.chance(0.3):
            return [size if b.chance() else 1 for size in shape][b.between(0, len(shape)) :]
        if shape and b.chance(0.3):
            shape[b.choice([self._axis(), self.given.get("axis", 0)]) % len(shape)] = b.between(1, 3)
        return shape

    def _shape(self, parameter):
        b, x, name = self.b, self.x, parameter.name.lower()
        if name == "w" and "group" in self.schema.attributes:
            group, width = self.given.get("group", 1), self.channels if b.chance(0.7) else b.between(1, 4)
            kernel = [b.choice([1, 2, 3, 3, 4]) for _ in self.spatial] if b.chance(0.8) else [1] * len(self.spatial)
            return [*b.choice([(width, self.channels // group), (self.channels, max(width // group, 1))]), *kernel]
        documented = documented_shapes(parameter.description)
        if documented and b.chance(0.85):
            return self._evaluated(b.choice(documented))
        earlier = [array.shape for array in self.given.values() if isinstance(array, np.ndarray)]
        last, width = self._size(-1), b.between(1, 4)
        if name.endswith(("_scale", "_zero_point")) and b.chance(0.95):
            return b.choice([[self.channels], *earlier[-1:]]) if b.chance(1.5 / len(self.schema.inputs)) else []
        if name == "grid":
            return [*x.shape[:1], *(b.between(1, 4) for _ in self.spatial), len(self.spatial)]
        if self.schema.inputs[0].name in "Aa" and name == "b" and b.chance():
            return b.choice([[last, width], [last, last], [width, last]])
        if earlier and b.chance(0.6):
            shape = b.choice(earlier)
            return b.choice([shape, shape, shape[:1], shape[-1:], (*shape[:-1], *x.shape[1:])])
        if b.chance(0.4):
            return self._like_x()
        return b.choice([[], [], [1], [self.channels], [self._size(self.given.get("axis", -1))], [width], [width, 1]])

    def _evaluated(self, terms):
        """Give each name in a documented shape the size that it has in an attribute or in another input."""
        sizes = {name: value for name, value in self.given.items() if isinstance(value, int)}
        known = {self.schema.inputs[0].name: self.x} | self.given
        for parameter in reversed(self.schema.inputs):
            for names in documented_shapes(parameter.description):
                if isinstance(known.get(parameter.name), np.ndarray) and known[parameter.name].ndim == len(names):
                    sizes = dict(zip(names, known[parameter.name].shape)) | sizes
        shape = []
        for term in terms:
            factor, name, divisor = re.fullmatch(r"(?:(\d)\*)?(\w+)(?: / (\d))?", term).groups(1)
            size = int(name) if name.isdigit() else sizes.setdefault(name, self.b.choice([1, 1, 2]))
            shape.append(size * int(factor) // int(divisor))
        return shape

    def _equation(self):
        b, first = self.b, "abcde"[: self.x.ndim]
        terms = [first]
        for other in self.given.get(self.schema.inputs[0].name, []):
            aligned = zip(first[::-1].ljust(other.ndim, "z"), self.x.shape[::-1] + (0,) * other.ndim, other.shape[::-1])
            terms.append("".join(label if size in (own, 1) else label.upper() for label, own, size in aligned)[::-1])
        labels = [label for label in b.rng.permutation(sorted(set("".join(terms)))) if b.chance(0.7)]
        equation = ",".join(terms) + ("->" + "".join(labels) if b.chance(0.85) else "")
        return equation.replace("a", "...") if b.chance(0.2) else equation
