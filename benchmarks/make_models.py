"""Write the peers' models into a folder. It needs transformers, which cannot share the examples' environment."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import torch
import transformers
from huggingface_hub import snapshot_download

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
IMAGES: dict[str, Callable[[], Any]] = {
    "resnet50": lambda: transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"),
    "vit": lambda: transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224"),
    # Its weights are random, which makes no difference to its speed.
    "mobilenet_v2": lambda: transformers.MobileNetV2ForImageClassification(
        transformers.MobileNetV2Config(num_labels=1000, tf_padding=False, initializer_range=0.1)
    ),
}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    for name, make in IMAGES.items():
        if not (path := folder / f"{name}.pt2").exists():
            model, pixels = make().eval(), (torch.zeros(1, 3, 224, 224),)
            torch.onnx.export(
                model, pixels, path.with_suffix(".onnx"), input_names=["pixels"], opset_version=17, dynamo=False
            )
            model.forward = lambda pixels, forward=model.forward: forward(pixels).logits
            torch.export.save(torch.export.export(model, pixels), path)
    if not (path := folder / "distilbert.onnx").exists():
        model, ids = (
            transformers.AutoModelForSequenceClassification.from_pretrained(DISTILBERT),
            torch.ones(2, 8).long(),
        )
        axes = {name: {0: "batch_size", 1: "sequence_length"} for name in ("input_ids", "attention_mask")}
        torch.onnx.export(
            model.eval(),
            (ids, ids.tril()),
            path,
            input_names=[*axes],
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
    source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    for precision in ("fp32", "int4"):
        if not (path := folder / f"smollm2-{precision}").exists():
            options = ["-i", source, "-o", str(path), "-p", precision, "-e", "cpu", "-c", str(folder / "scratch")]
            subprocess.run([sys.executable, "-m", "onnxruntime_genai.models.builder", *options], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
