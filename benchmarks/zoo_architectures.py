# mypy: allow-subclassing-any
"""Each of the zoo's architectures as a module of PyTorch, with its inputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers as hf
import zoo_networks
from torch import Tensor, nn


@dataclass(frozen=True)
class Network:
    module: nn.Module  # It takes the inputs by position, and returns a tensor or a tuple of them.
    inputs: dict[str, Tensor]  # These are a batch of one.
    axes: dict[str, dict[int, str]] = field(default_factory=dict)  # The axes that may be dynamic, besides the batch.


class ByPosition(nn.Module):
    """A model of transformers, with inputs by position and only some of its outputs."""

    def __init__(self, model: nn.Module, inputs: list[str], outputs: tuple[str, ...]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        results = self.model(**dict(zip(self.inputs, inputs, strict=True)))
        return tuple(results[name] for name in self.outputs)


class DecoderStep(nn.Module):
    """One step of a decoder, from the past keys and values to the logits and the present ones."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        ids, mask, positions, *past = inputs
        cache = hf.DynamicCache()
        for index, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, index)
        logits = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *itertools.chain.from_iterable((layer.keys, layer.values) for layer in cache.layers)


def text(model: nn.Module, output: str, count: int) -> Network:
    inputs = {"input_ids": torch.randint(1000, 30000, (1, count)), "attention_mask": torch.ones(1, count).long()}
    return Network(ByPosition(model, [*inputs], (output,)), inputs, {name: {1: "sequence"} for name in inputs})


def step(model: nn.Module, heads: int, past: int = 127) -> Network:
    inputs = {
        "input_ids": torch.tensor([[1234]]),
        "attention_mask": torch.ones(1, past + 1).long(),
        "position_ids": torch.tensor([[past]]),
    }
    axes = {"attention_mask": {1: "total"}}
    for layer, kind in itertools.product(range(model.config.num_hidden_layers), ("key", "value")):
        inputs[name := f"past_{layer}_{kind}"], axes[name] = torch.randn(1, heads, past, 64), {2: "past"}
    return Network(DecoderStep(model), inputs, axes)


def image(model: nn.Module, size: int = 224, outputs: tuple[str, ...] = ("logits",), any_size: bool = False) -> Network:
    module = ByPosition(model, ["pixel_values"], outputs) if isinstance(model, hf.PreTrainedModel) else model
    axes = {"pixel_values": {2: "height", 3: "width"}} if any_size else {}
    return Network(module, {"pixel_values": torch.randn(1, 3, size, size)}, axes)


def audio(model: nn.Module, name: str, shape: tuple[int, ...], time_axis: int, output: str | None = None) -> Network:
    module = ByPosition(model, [name], (output,)) if output else model
    return Network(module, {name: torch.randn(1, *shape)}, {name: {time_axis: "time"}})


RESNET_18: dict[str, Any] = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
SMALL: dict[str, Any] = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
LLAMA: dict[str, Any] = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 12}
EFFICIENTNET_B0: dict[str, Any] = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}

ARCHITECTURES: dict[str, Callable[[], Network]] = {
    "DistilBERT": lambda: text(hf.DistilBertForSequenceClassification(hf.DistilBertConfig()), "logits", 128),
    "BERT": lambda: text(hf.BertModel(hf.BertConfig(**SMALL, num_hidden_layers=6)), "last_hidden_state", 64),
    "T5 encoder": lambda: text(hf.T5EncoderModel(hf.T5Config()), "last_hidden_state", 128),
    "GPT-2 step": lambda: step(hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=6)), heads=12),
    "Llama step": lambda: step(
        hf.LlamaForCausalLM(hf.LlamaConfig(**LLAMA, num_attention_heads=9, num_key_value_heads=3)), heads=3
    ),
    "ResNet-50": lambda: image(hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000))),
    "ResNet-18": lambda: image(hf.ResNetForImageClassification(hf.ResNetConfig(**RESNET_18, num_labels=1000))),
    "MobileNetV2": lambda: image(
        hf.MobileNetV2ForImageClassification(hf.MobileNetV2Config(num_labels=1000, tf_padding=False))
    ),
    "EfficientNet": lambda: image(
        hf.EfficientNetForImageClassification(hf.EfficientNetConfig(**EFFICIENTNET_B0, num_labels=1000))
    ),
    "ConvNeXt": lambda: image(hf.ConvNextForImageClassification(hf.ConvNextConfig(num_labels=1000))),
    "DINOv2": lambda: image(
        hf.Dinov2Model(hf.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)),
        outputs=("last_hidden_state",),
    ),
    "ViT": lambda: image(hf.ViTForImageClassification(hf.ViTConfig(**SMALL, num_labels=1000))),
    "Swin": lambda: image(hf.SwinForImageClassification(hf.SwinConfig(num_labels=1000))),
    "Perceiver": lambda: image(zoo_networks.Perceiver()),
    "wav2vec2": lambda: audio(hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config()), "input_values", (16000,), 1, "logits"),
    # Whisper tiny, on windows of 10 seconds.
    "Whisper encoder": lambda: audio(
        hf.WhisperModel(hf.WhisperConfig(max_source_positions=500)).encoder,
        "input_features",
        (80, 1000),
        time_axis=2,
        output="last_hidden_state",
    ),
    "HiFi-GAN": lambda: audio(
        hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig(upsample_initial_channel=128)), "spectrogram", (128, 80), 1
    ),
    "LSTM": lambda: audio(zoo_networks.Lstm(), "features", (80, 200), 2),
    "U-Net": lambda: image(zoo_networks.UNet(), 192, any_size=True),
    "SegFormer": lambda: image(hf.SegformerForSemanticSegmentation(hf.SegformerConfig(num_labels=150)), 384),
    "YOLO": lambda: image(zoo_networks.Yolo(), 640),
    "DETR": lambda: image(
        hf.DetrForObjectDetection(
            hf.DetrConfig(backbone_config=hf.ResNetConfig(**RESNET_18, out_features=["stage4"]), num_labels=91)
        ),
        384,
        ("logits", "pred_boxes"),
    ),
    "ESRGAN": lambda: image(zoo_networks.Esrgan(), 64, any_size=True),
}
