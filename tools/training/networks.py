"""The architectures of the detection networks, their input encoding and their optimizer.

Channel counts are multiples of 16, which cv2.dnn runs fastest.
"""

import math
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgerecog.detection.networks import (
    BLOCK_PX,
    CELL_PX,
    CONTEXT_ANCHOR_PX,
    CONTEXT_PLATE_SCALE_PX,
    CONTEXT_SIZE_PX,
    PATCH_PLATE_SCALE_PX,
    PATCH_SIZE_PX,
    STANDARDIZATION_EPSILON,
)

VOTE_STRIDE_PX = 8
CONTEXT_SIZE_CELLS = (CONTEXT_SIZE_PX[1] // CELL_PX, CONTEXT_SIZE_PX[0] // CELL_PX)  # Rows and columns.


def encode_batch(views: Tensor) -> Tensor:
    """Apply `edgerecog.detection.networks.encode_input` to uint8 `views` of shape (n, height, width)."""
    views = views[:, None].float()
    deviation, mean = torch.std_mean(views, (2, 3), correction=0, keepdim=True)
    blocks = F.pixel_unshuffle((views - mean) / (deviation + STANDARDIZATION_EPSILON), BLOCK_PX)
    return blocks.contiguous(memory_format=torch.channels_last)


def build_convolution(input_channels: int, output_channels: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(input_channels, output_channels, 3, stride, 1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(output_channels), nn.ReLU(inplace=True))


class SeparableBlock(nn.Module):
    """A depthwise-separable residual block, which widens the receptive field at little cost."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False),
            nn.Conv2d(channels, channels, 1, bias=False),
            nn.BatchNorm2d(channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu(features + self.body(features))


def build_proposal_network(output_count: int = 4) -> nn.Module:
    """Return a network that gives each cell an objectness logit, an x and y offset and a log scale."""
    head = nn.Conv2d(64, output_count, 1)
    head.bias.data.zero_()
    head.bias.data[0] = -3
    return nn.Sequential(
        build_convolution(16, 32, 2),
        build_convolution(32, 32),
        build_convolution(32, 48, 2),
        build_convolution(48, 64),
        SeparableBlock(64),
        SeparableBlock(64),
        head,
    )


def build_vehicle_classifier() -> nn.Module:
    """Return a network that maps a context crop to two logits."""
    return nn.Sequential(
        build_convolution(16, 32),
        build_convolution(32, 32, 2),
        build_convolution(32, 32),
        build_convolution(32, 64, 2),
        build_convolution(64, 64),
        SeparableBlock(64),
        build_convolution(64, 32),
        nn.Dropout(0.1),
        nn.Conv2d(32, 64, CONTEXT_SIZE_CELLS),
        nn.ReLU(inplace=True),
        nn.Conv2d(64, 2, 1),
        nn.Flatten(),
    )


class AnchorRegressor(nn.Module):
    """Maps a context crop to the plate's x and y offset in plate units, its log scale and its roll.

    It is a proposal network with a roll output, whose cells' votes are averaged by softmax weights.
    """

    def __init__(self) -> None:
        super().__init__()
        self.cells = build_proposal_network(5)
        units_per_cell = CELL_PX / CONTEXT_PLATE_SCALE_PX
        xs, ys = (
            (torch.arange(0, side, CELL_PX) + CELL_PX / 2 - anchor) / CONTEXT_PLATE_SCALE_PX
            for side, anchor in zip(CONTEXT_SIZE_PX, CONTEXT_ANCHOR_PX, strict=True)
        )
        xs, ys = (grid.flatten() for grid in torch.meshgrid(xs, ys, indexing="xy"))
        log_scales = torch.full_like(xs, math.log(units_per_cell))
        self.register_buffer("origins", torch.stack([xs, ys, log_scales, torch.zeros_like(xs)]))
        self.register_buffer("gains", torch.tensor([[units_per_cell], [units_per_cell], [1], [0.2]]))

    def forward(self, blocks: Tensor) -> Tensor:
        outputs = self.cells(blocks).reshape(-1, 5, self.origins.shape[1])
        votes = self.origins + self.gains * outputs[:, 1:]
        return (outputs[:, :1].softmax(2) * votes).sum(2)


class CornerRegressor(nn.Module):
    """Maps a patch to a plate logit, and x and y of four corners in plate units.

    Each corner is a softmax-weighted mean of per-cell votes, which converges sooner than a dense layer.
    """

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            build_convolution(16, 32), build_convolution(32, 32, 2), build_convolution(32, 32)
        )
        self.coarse = nn.Sequential(
            build_convolution(32, 48, 2), build_convolution(48, 48), build_convolution(48, 32)
        )
        self.logits = nn.Conv2d(32, 1, (5, 7))
        self.votes = nn.Sequential(build_convolution(32, 32), nn.Conv2d(32, 12, 1))
        xs, ys = (
            (torch.arange(0, side, VOTE_STRIDE_PX) + (VOTE_STRIDE_PX - side) / 2) / PATCH_PLATE_SCALE_PX
            for side in PATCH_SIZE_PX
        )
        self.register_buffer("cell_centers", torch.stack(torch.meshgrid(xs, ys, indexing="xy")).flatten(1))

    def compute_votes(self, blocks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits (n, 1), the vote weights (n, 4, 1, cells) and the votes (n, 4, 2, cells)."""
        fine = self.fine(blocks)
        coarse = self.coarse(fine)
        votes = self.votes(fine + F.interpolate(coarse, scale_factor=2))
        votes = votes.reshape(-1, 4, 3, self.cell_centers.shape[1])
        positions = self.cell_centers + 0.2 * votes[:, :, 1:]
        return self.logits(coarse).flatten(1), votes[:, :, :1].softmax(3), positions

    def forward(self, blocks: Tensor) -> Tensor:
        logits, weights, positions = self.compute_votes(blocks)
        return torch.cat([logits, (weights * positions).sum(3).flatten(1)], 1)


@torch.no_grad()
def load_exported_weights(network: nn.Module, path: Path, blocks: Tensor) -> None:
    """Initialize `network` from the ONNX file at `path`, to continue its training.

    Export folds each batch normalization into its convolution. Here it is set to the identity plus the
    folded bias, under the statistics of the training batch `blocks`. Outputs that the file lacks keep
    their initial weights, so the rear proposal network can initialize the anchor regressor.
    """
    graph = onnx.load(path).graph
    tensors = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    exported_layers = [node.input[1:] for node in graph.node if node.op_type == "Conv"]
    folded_biases = []

    def load_convolution(layer: nn.Conv2d, _: object) -> None:
        weight, *bias = (tensors[name] for name in exported_layers.pop(0))
        layer.weight[: len(weight)] = weight
        if layer.bias is None:
            folded_biases.extend(bias)
        else:
            layer.bias[: len(weight)] = bias[0]

    def load_normalization(layer: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)
        layer.weight.copy_((variance + layer.eps).sqrt())
        layer.bias.copy_(mean + folded_biases.pop())
        layer.running_mean.copy_(mean)
        layer.running_var.copy_(variance)

    # The hooks run in execution order, which is the order of the graph's nodes.
    loaders = {nn.Conv2d: load_convolution, nn.BatchNorm2d: load_normalization}
    layers = [layer for layer in network.modules() if type(layer) in loaders]
    hooks = [layer.register_forward_pre_hook(loaders[type(layer)]) for layer in layers]
    network(blocks)
    for hook in hooks:
        hook.remove()


class Optimizer:
    """Muon for the wide convolutions of a channels-last network, and AdamW for its other parameters."""

    def __init__(self, network: nn.Module, weight_decay: float) -> None:
        self._network = network
        self._kernels: list[Tensor] = []
        other_parameters: list[Tensor] = []
        for parameter in network.parameters():
            is_wide = parameter.ndim == 4 and min(parameter.shape[:2]) >= 16
            (self._kernels if is_wide else other_parameters).append(parameter)
        # Muon takes matrices, so it updates flattened views of the kernels.
        self._matrices = [
            kernel.detach().permute(0, 2, 3, 1).view(len(kernel), -1) for kernel in self._kernels
        ]
        muon = torch.optim.Muon(
            self._matrices, weight_decay=weight_decay, ns_steps=3, adjust_lr_fn="match_rms_adamw"
        )
        self._optimizers = (muon, torch.optim.AdamW(other_parameters, weight_decay=0, fused=True))

    def step(self, loss: Tensor, learning_rate: float) -> None:
        self._network.zero_grad()
        loss.backward()
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = kernel.grad.permute(0, 2, 3, 1).reshape(matrix.shape)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()
