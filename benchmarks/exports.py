"""Models that PyTorch exports as people write them: `python exports.py NAME FILE`. Their inputs go beside the file."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch


class Export(NamedTuple):
    forward: Callable[..., Any]
    modules: list[Any]
    inputs: list[Any]
    dynamic: Sequence[tuple[int, ...]] | None = None  # the dynamic axes of each input; by default its batch and length
    timed: list[Any] | None = None  # other inputs, to check and time it on


def _tokens(batch: int = 2, length: int = 64) -> list[Any]:
    return [torch.randint(1000, 9000, (batch, length)), torch.ones(batch, length, dtype=torch.int64)]


def classifier() -> Export:
    """It reads the first token of its last layer."""
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )
    return Export(lambda ids, mask: model(ids, mask).logits, [model], _tokens())


def next_token() -> Export:
    """It computes logits for every position, and the last are read."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return Export(lambda ids, mask: model(ids, attention_mask=mask, use_cache=False).logits[:, -1], [model], _tokens())


def boxes() -> Export:
    """The end of a detector, which scales and clips its boxes in place."""

    def forward(found: Any) -> Any:
        found = found.clone()
        found[:, :, :4] *= 640
        found[:, :, 0] = found[:, :, 0].clamp(0, 639)
        found[:, :, 1] = found[:, :, 1].clamp(0, 479)
        return found

    return Export(forward, [], [torch.rand(2, 8400, 6)])


def adapters() -> Export:
    """Six layers, each with a low-rank adapter beside it."""
    shapes = ((512, 512), (512, 64), (64, 512))
    layers = [[torch.nn.Linear(*shape, bias=shape == (512, 512)) for shape in shapes] for _ in range(6)]

    def forward(x: Any) -> Any:
        for base, down, up in layers:
            x = torch.tanh(base(x) + 2 * up(down(x)))
        return x

    return Export(forward, [module for layer in layers for module in layer], [torch.randn(2, 64, 512)])


def encoder_512() -> Export:
    """A sentence encoder with the default attention, on 512 tokens."""
    from transformers import AutoModel

    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return Export(lambda ids, mask: model(ids, mask).last_hidden_state, [model], _tokens(), timed=_tokens(1, 512))


def step_4096() -> Export:
    """One step of a language model with grouped-query attention, after 4,096 tokens."""
    from transformers import AutoModelForCausalLM, DynamicCache

    model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    config = model.config

    def forward(ids: Any, mask: Any, *past: Any) -> Any:
        cache = DynamicCache()
        for layer in range(config.num_hidden_layers):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    def inputs(batch: int, new: int, cached: int) -> list[Any]:
        shape = (batch, config.num_key_value_heads, cached, config.head_dim)
        past = [torch.randn(shape) for _ in range(2 * config.num_hidden_layers)]
        return [_tokens(batch, new)[0], _tokens(batch, cached + new)[1], *past]

    dynamic = [(0, 1)] * 2 + [(0, 2)] * (2 * config.num_hidden_layers)
    return Export(forward, [model], inputs(2, 4, 8), dynamic, inputs(1, 1, 4096))


def whisper_step() -> Export:
    """One step of a decoder that is given the encoder's states, which stay the same for a whole sentence."""
    from transformers import WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def forward(ids: Any, states: Any) -> Any:
        return model.proj_out(model.model.decoder(ids, encoder_hidden_states=states, use_cache=False)[0])

    inputs, timed = ([_tokens(batch, new)[0], torch.randn(batch, 1500, 384)] for batch, new in ((2, 4), (1, 1)))
    return Export(forward, [model.model.decoder, model.proj_out], inputs, [(0, 1), (0,)], timed)


def detr() -> Export:
    """A detector with learned queries, which it copies for each image.

    Its own backbone would need timm and torchvision, so it gets a ResNet-50 that was trained to classify.
    """
    from transformers import DetrConfig, DetrForObjectDetection, ResNetBackbone

    backbone = ResNetBackbone.from_pretrained("microsoft/resnet-50", out_features=["stage4"])
    config = DetrConfig(backbone_config=backbone.config, num_labels=91)
    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50", config=config)
    model.model.backbone.model.load_state_dict(backbone.state_dict())
    return Export(lambda images: model(images)[:2], [model], [torch.randn(2, 3, 320, 320)], [(0,)])


def pruned() -> Export:
    """A ResNet-50 in which half of the filters inside each block are zeros."""
    from torch.nn.utils import prune
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    for stage in model.resnet.encoder.stages:
        for layer in (layer for block in stage.layers for layer in block.layer[:2]):
            prune.remove(prune.ln_structured(layer.convolution, "weight", amount=0.5, n=2, dim=0), "weight")
    return Export(lambda images: model(images).logits, [model], [torch.randn(2, 3, 224, 224)], [(0,)])


def mamba2() -> Export:
    """Two layers of a state-space model with random weights, on 256 tokens."""
    from transformers import Mamba2Config, Mamba2Model

    sizes = {"hidden_size": 256, "num_heads": 8, "head_dim": 64, "state_size": 64, "chunk_size": 64}
    model = Mamba2Model(Mamba2Config(num_hidden_layers=2, n_groups=1, vocab_size=9000, **sizes))
    return Export(lambda ids: model(ids, use_cache=False).last_hidden_state, [model], _tokens(1, 256)[:1], [()])


EXPORTS = {
    function.__name__: function
    for function in (
        classifier,
        next_token,
        boxes,
        adapters,
        encoder_512,
        step_4096,
        whisper_step,
        detr,
        pruned,
        mamba2,
    )
}


def export(name: str, path: Path) -> None:
    torch.manual_seed(0)
    forward, modules, inputs, dynamic, timed = EXPORTS[name]()
    model = torch.nn.ModuleList(modules).eval()
    model.forward = lambda tensors: forward(*tensors)
    names = [f"input{i}" for i in range(len(inputs))]
    axes = [dict.fromkeys(own, torch.export.Dim.DYNAMIC) for own in dynamic or [(0, 1)] * len(inputs)]
    torch.onnx.export(model, (inputs,), path, input_names=names, dynamic_shapes=[axes], external_data=False)
    np.savez(path.with_suffix(".npz"), **{name: tensor.numpy() for name, tensor in zip(names, timed or inputs)})


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
