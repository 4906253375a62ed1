"""Models that PyTorch exports as people write them: `python exports.py NAME FILE`. Their inputs go beside the file."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

Export = tuple[Callable[..., Any], list[Any], list[Any]]  # the forward function, its modules, and its inputs


def _tokens() -> list[Any]:
    return [torch.randint(1000, 9000, (2, 64)), torch.ones(2, 64, dtype=torch.int64)]


def classifier() -> Export:
    """It reads the first token of its last layer."""
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )
    return lambda ids, mask: model(ids, mask).logits, [model], _tokens()


def next_token() -> Export:
    """It computes logits for every position, and the last are read."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return lambda ids, mask: model(ids, attention_mask=mask, use_cache=False).logits[:, -1], [model], _tokens()


def boxes() -> Export:
    """The end of a detector, which scales and clips its boxes in place."""

    def forward(found: Any) -> Any:
        found = found.clone()
        found[:, :, :4] *= 640
        found[:, :, 0] = found[:, :, 0].clamp(0, 639)
        found[:, :, 1] = found[:, :, 1].clamp(0, 479)
        return found

    return forward, [], [torch.rand(2, 8400, 6)]


def adapters() -> Export:
    """Six layers, each with a low-rank adapter beside it."""
    shapes = ((512, 512), (512, 64), (64, 512))
    layers = [[torch.nn.Linear(*shape, bias=shape == (512, 512)) for shape in shapes] for _ in range(6)]

    def forward(x: Any) -> Any:
        for base, down, up in layers:
            x = torch.tanh(base(x) + 2 * up(down(x)))
        return x

    return forward, [module for layer in layers for module in layer], [torch.randn(2, 64, 512)]


EXPORTS = {function.__name__: function for function in (classifier, next_token, boxes, adapters)}


def export(name: str, path: Path) -> None:
    """With a dynamic batch and length."""
    torch.manual_seed(0)
    forward, modules, inputs = EXPORTS[name]()
    model = torch.nn.ModuleList(modules).eval()
    model.forward = forward
    names = [f"input{i}" for i in range(len(inputs))]
    axes = [dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC) for _ in inputs]
    torch.onnx.export(model, tuple(inputs), path, input_names=names, dynamic_shapes=axes, external_data=False)
    np.savez(path.with_suffix(".npz"), **{name: tensor.numpy() for name, tensor in zip(names, inputs)})


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
