"""Train one detection network: python -m tools.training.train NETWORK PHOTOS ANNOTATIONS OUTPUT_DIRECTORY

Each batch is seeded by its step, so the samples do not depend on --workers or --device.
"""

import argparse
import copy
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from edgerecog.detection.networks import PATCH_SIZE_PX
from tools.training import networks, textures
from tools.training.augmentation import Sample
from tools.training.context_tasks import AnchorTask, VehicleTask
from tools.training.corner_task import CornerTask
from tools.training.plate_dataset import Photo, load_photos, read_labels, split_labels
from tools.training.proposal_tasks import PLATE_PROPOSAL_CONFIG, REAR_PROPOSAL_CONFIG, ProposalTask

Task = ProposalTask | CornerTask | VehicleTask | AnchorTask
TASKS: dict[str, Callable[[list[Photo]], Task]] = {
    "plate_proposer": partial(ProposalTask, PLATE_PROPOSAL_CONFIG),
    "corner_regressor": CornerTask,
    "vehicle_classifier": VehicleTask,
    "rear_proposer": partial(ProposalTask, REAR_PROPOSAL_CONFIG),
    "anchor_regressor": AnchorTask,
}
WARMUP_STEPS = 50
VALIDATION_COUNT = 8
VALIDATION_SEED = 1_000_000


class BatchDataset(Dataset):
    """Item `step` is a list of arrays: the uint8 views, then each float32 target of `task`."""

    def __init__(self, task: Task, batch_size: int, batch_count: int, seed: int) -> None:
        self._task = task
        self._batch_size = batch_size
        self._batch_count = batch_count
        self._seed = seed

    def __len__(self) -> int:
        return self._batch_count

    def __getitem__(self, step: int) -> list[np.ndarray]:
        rng = np.random.default_rng([self._seed, step])
        samples: list[Sample] = []
        while len(samples) < self._batch_size:
            samples += self._task.generate_samples(rng)
        views, *targets = zip(*samples, strict=True)
        return [np.array(views), *(np.array(target, np.float32) for target in targets)]


def compute_losses(task: Task, network: nn.Module, batch: list[np.ndarray], device: str) -> dict[str, Tensor]:
    views, *targets = (torch.as_tensor(array).to(device, non_blocking=True) for array in batch)
    return task.compute_losses(network, networks.encode_batch(views), *targets)


@torch.no_grad()
def format_losses(task: Task, network: nn.Module, batches: list[list[np.ndarray]], device: str) -> str:
    """Return the mean of each loss term over `batches`, in evaluation mode, as text."""
    means: dict[str, float] = defaultdict(float)
    network.eval()
    for batch in batches:
        for name, loss in compute_losses(task, network, batch, device).items():
            means[name] += loss.item() / len(batches)
    network.train()
    return ", ".join(f"{name} {mean:.4f}" for name, mean in means.items())


def export_network(network: nn.Module, path: Path, is_fully_convolutional: bool) -> None:
    example = networks.encode_batch(torch.zeros(1, *PATCH_SIZE_PX[::-1]))
    torch.onnx.export(
        copy.deepcopy(network).cpu().eval(),
        (example,),
        path,
        dynamo=False,
        input_names=["blocks"],
        dynamic_axes={"blocks": {2: "rows", 3: "columns"}} if is_fully_convolutional else None,
    )


def train_network(options: argparse.Namespace) -> None:
    """Train, and at each of `VALIDATION_COUNT` intervals print the losses and export the network."""
    task, validation_task = (
        TASKS[options.network](load_photos(labels, options.annotations))
        for labels in split_labels(read_labels(options.photos))
    )
    for draw_texture in (textures.draw_plate, textures.draw_caption, textures.draw_sign):
        textures.get_texture_bank(draw_texture)  # The workers inherit the cached banks.
    indices = range(options.validation_batches)
    monitored_batches = {
        name: [BatchDataset(source, options.batch_size, len(indices), VALIDATION_SEED)[i] for i in indices]
        for name, source in (("training", task), ("validation", validation_task))
    }
    dataset = BatchDataset(task, options.batch_size, options.steps, options.seed)
    batches = iter(DataLoader(dataset, batch_size=None, num_workers=options.workers, collate_fn=list))

    torch.manual_seed(options.seed)
    network = task.build_network().to(options.device, memory_format=torch.channels_last)
    if options.initial_model:
        blocks = networks.encode_batch(torch.as_tensor(dataset[0][0], device=options.device))
        networks.load_exported_weights(network, options.initial_model, blocks)
    optimizer = networks.Optimizer(network, options.weight_decay)
    started_at_s = time.monotonic()
    for step, batch in enumerate(batches, 1):
        loss = sum(compute_losses(task, network, batch, options.device).values())
        schedule = min(step / WARMUP_STEPS, 1 - (step - 1) / options.steps)
        optimizer.step(loss, options.learning_rate * schedule)
        if step * VALIDATION_COUNT % options.steps < VALIDATION_COUNT:
            print(f"{options.network}: step {step} after {time.monotonic() - started_at_s:.0f} s")
            for name, monitored in monitored_batches.items():
                print(f"  {name}: {format_losses(task, network, monitored, options.device)}", flush=True)
            path = options.output_directory / f"{options.network}.onnx"
            export_network(network, path, isinstance(task, ProposalTask))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=TASKS)
    parser.add_argument("photos", type=Path, help="a directory with labels.csv and images/")
    parser.add_argument("annotations", type=Path, help="the file that tools.training.mine wrote")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--validation-batches", type=int, default=24)
    parser.add_argument("--initial-model", type=Path, help="an ONNX file to continue from")
    parser.add_argument("--learning-rate", type=float, default=5e-3, help="the peak, which decays linearly")
    parser.add_argument("--weight-decay", type=float, default=0.05)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=0, help="processes that generate samples")
    parser.add_argument("--device", default="cpu", help="a PyTorch device, such as cuda")
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    cv2.setNumThreads(1)
    options.output_directory.mkdir(parents=True, exist_ok=True)
    train_network(options)


if __name__ == "__main__":
    main()
