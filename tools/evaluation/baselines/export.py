"""Download the neural peers from huggingface.co and export them to ONNX. `make peers` runs this.

python -m tools.evaluation.baselines.export DIRECTORY [NAME]...

Each takes an RGB crop with ImageNet normalization, and returns feature maps.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoModel, SiglipVisionModel

INPUT_SIZE = (140, 252)  # Height and width.
SIGLIP_INPUT_SIZE = (224, 224)
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Dino(nn.Module):
    """DINOv2-S. It returns its patch tokens as one feature map."""

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
        embeddings = self.model.embeddings
        # The position embeddings are interpolated once, not in every forward pass.
        tokens = torch.zeros(1, 1 + INPUT_SIZE[0] * INPUT_SIZE[1] // 14**2, 384)
        position_embeddings = embeddings.interpolate_pos_encoding(tokens, *INPUT_SIZE).detach()
        embeddings.interpolate_pos_encoding = lambda *_: position_embeddings

    def forward(self, pixels: Tensor) -> Tensor:
        patches = self.model(pixel_values=pixels).last_hidden_state[:, 1:]
        return patches.transpose(1, 2).unflatten(2, (INPUT_SIZE[0] // 14, INPUT_SIZE[1] // 14))


class Siglip(nn.Module):
    """SigLIP 2's vision tower. It returns its patch tokens, and its pooled embedding as a 1×1 map."""

    def __init__(self) -> None:
        super().__init__()
        self.model = SiglipVisionModel.from_pretrained("google/siglip2-base-patch16-224").eval()

    def forward(self, pixels: Tensor) -> list[Tensor]:
        unit_pixels = (
            pixels * torch.tensor(IMAGENET_STD)[:, None, None] + torch.tensor(IMAGENET_MEAN)[:, None, None]
        )
        output = self.model(pixel_values=2 * unit_pixels - 1)
        grid_shape = [length // 16 for length in SIGLIP_INPUT_SIZE]
        patches = output.last_hidden_state.transpose(1, 2).unflatten(2, grid_shape)
        return [patches, output.pooler_output[..., None, None]]


class TimmNetwork(nn.Module):
    """A network that runs directly on timm weights, and returns its feature maps at strides 16 and 32."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.weights = load_file(hf_hub_download(f"timm/{name}", "model.safetensors"))

    def apply_convolution(self, x: Tensor, conv: str, norm: str, stride: int = 1) -> Tensor:
        weight = self.weights[f"{conv}.weight"]
        groups = len(weight) if weight.shape[1] == 1 else 1
        x = F.conv2d(x, weight, None, stride, weight.shape[2] // 2, groups=groups)
        return F.batch_norm(
            x, *(self.weights[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias"))
        )


class ResNet(TimmNetwork):
    def forward(self, pixels: Tensor) -> list[Tensor]:
        x = F.max_pool2d(self.apply_convolution(pixels, "conv1", "bn1", 2).relu(), 3, 2, 1)
        feature_maps = []
        for stage in range(1, 5):
            for block in (f"layer{stage}.0", f"layer{stage}.1"):
                is_downsampling = f"{block}.downsample.0.weight" in self.weights
                y = self.apply_convolution(x, f"{block}.conv1", f"{block}.bn1", 1 + is_downsampling).relu()
                x = (
                    self.apply_convolution(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
                    if is_downsampling
                    else x
                )
                x = (x + self.apply_convolution(y, f"{block}.conv2", f"{block}.bn2")).relu()
            feature_maps.append(x)
        return feature_maps[2:]


class MobileNet(TimmNetwork):
    STAGES = ((1, 2), (2, 2), (3, 2), (2, 1), (3, 2))  # The block count and first stride of each stage.

    def apply_squeeze_excitation(self, x: Tensor, name: str) -> Tensor:
        if f"{name}.conv_reduce.weight" not in self.weights:
            return x
        y = x.mean((2, 3), keepdim=True)
        for conv, activation in (("conv_reduce", F.relu), ("conv_expand", F.hardsigmoid)):
            y = activation(
                F.conv2d(y, self.weights[f"{name}.{conv}.weight"], self.weights[f"{name}.{conv}.bias"])
            )
        return x * y

    def forward(self, pixels: Tensor) -> list[Tensor]:
        x = F.hardswish(self.apply_convolution(pixels, "conv_stem", "bn1", 2))
        feature_maps = []
        for stage, (blocks, stride) in enumerate(self.STAGES):
            activation = F.relu if stage < 2 else F.hardswish
            for index in range(blocks):
                name = f"blocks.{stage}.{index}"
                y = x
                convs = ("conv_pw", "conv_dw", "conv_pwl") if stage else ("conv_dw", "conv_pw")
                for norm, conv in enumerate(convs, 1):
                    y = self.apply_convolution(
                        y,
                        f"{name}.{conv}",
                        f"{name}.bn{norm}",
                        stride if conv == "conv_dw" and not index else 1,
                    )
                    y = y if conv == convs[-1] else activation(y)
                    y = self.apply_squeeze_excitation(y, f"{name}.se") if conv == "conv_dw" else y
                x = x + y if x.shape == y.shape else y
            feature_maps.append(x)
        return [feature_maps[3], F.hardswish(self.apply_convolution(x, "blocks.5.0.conv", "blocks.5.0.bn1"))]


def main() -> None:
    directory = Path(sys.argv[1])
    directory.mkdir(parents=True, exist_ok=True)
    factories: dict[str, tuple[Callable[[], nn.Module], tuple[int, int]]] = {
        "DINOv2-S": (Dino, INPUT_SIZE),
        "SigLIP-2": (Siglip, SIGLIP_INPUT_SIZE),
        "ResNet-18": (partial(ResNet, "resnet18.a1_in1k"), INPUT_SIZE),
        "MobileNetV3-S": (partial(MobileNet, "mobilenetv3_small_100.lamb_in1k"), INPUT_SIZE),
    }
    for name in sys.argv[2:] or factories:
        create_network, size = factories[name]
        example = (torch.zeros(1, 3, *size),)
        path = directory / f"{name}.onnx"
        torch.onnx.export(create_network().eval(), example, path, dynamo=False, input_names=["pixels"])


if __name__ == "__main__":
    main()
