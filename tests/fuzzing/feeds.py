"""Inputs for a model, made from one set that it accepts: other numbers, other sizes, and a NaN or an infinity."""

import numpy as np


def varied(rng, model, sample):
    """Sets with one number everywhere and with other numbers, and sets in which the dynamic axes have other sizes."""
    filled = [{name: _filled(rng, array) for name, array in sample.items()} for _ in range(2)]
    shuffled = {name: _refilled(rng, array, array.shape) for name, array in sample.items()}
    resized = [_resized(rng, model, sample, by_name) for by_name in (True, False, False, False)]
    return [*filled, shuffled, *(feeds for feeds in resized if any(feeds[n].shape != sample[n].shape for n in feeds))]


def _may_be_sizes(array):
    return array.dtype == np.int64 and array.ndim <= 1


def _filled(rng, array):
    if _may_be_sizes(array) or not array.size:
        return array
    return np.full_like(array, rng.choice([1, rng.choice(array.ravel()), array.max()]))


def _refilled(rng, array, shape):
    if _may_be_sizes(array) and array.shape == tuple(shape):
        return array
    return np.asarray(rng.choice(array.ravel() if array.size else [1], shape), array.dtype)


def _resized(rng, model, sample, by_name):
    """Axes of one name get one size if `by_name` is set. Otherwise each axis is on its own."""
    feeds, sizes = {}, {}
    for info in model.graph.input:
        shape = []
        for dim, size in zip(info.type.tensor_type.shape.dim, sample[info.name].shape):
            if not dim.HasField("dim_value"):
                size = int(rng.choice([size, size, size, 1, size + 1, 2 * size]))
            shape.append(sizes.setdefault(dim.dim_param, size) if by_name and dim.dim_param else size)
        feeds[info.name] = _refilled(rng, sample[info.name], shape)
    return feeds


def names_agree(model, feeds):
    """Tell whether all input axes of one name have one size."""
    sizes = {}
    return all(
        sizes.setdefault(dim.dim_param, size) == size
        for info in model.graph.input
        if info.name in feeds
        for dim, size in zip(info.type.tensor_type.shape.dim, feeds[info.name].shape)
        if dim.dim_param
    )


def some_places(rng, feeds):
    """Places for a NaN or an infinity: each is the name of a float input, and a position in it."""
    names = [name for name, array in feeds.items() if array.dtype.kind == "f" and array.size]
    return [(name, int(rng.integers(feeds[name].size))) for name in rng.permutation(names)[:3]]


def planted(feeds, place, number):
    name, position = place
    array = feeds[name].copy()
    array.flat[position] = number
    return feeds | {name: array}
