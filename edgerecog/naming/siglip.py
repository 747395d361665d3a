"""Embed images and text with SigLIP 2 (Tschannen et al., 2025, arXiv:2502.14786), on the CPU.

Importing this module imports PyTorch and Transformers.
"""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer, SiglipModel
from transformers.utils.logging import disable_progress_bar, set_verbosity_error

from edgerecog.arrays import BgrImage, Float32Array
from edgerecog.errors import ModelError

HUB_FILE_PATTERNS = ["*.json", "*.safetensors"]
HTTP_LOGGER_NAMES = ("httpx", "httpx2")  # Of hub client versions 1 and 2. They log every request.


class SiglipEncoder:
    """A fixed-resolution SigLIP model. `model` is its directory, or its name on the Hugging Face hub.

    Embeddings have shape (N, D) and unit length. `fingerprint` changes whenever the weights do.
    """

    def __init__(self, model: str) -> None:
        set_verbosity_error()  # The published configuration causes warnings about unused token IDs.
        for name in HTTP_LOGGER_NAMES:
            logging.getLogger(name).setLevel(logging.WARNING)
        try:
            directory = Path(model)
            if not directory.is_dir():
                directory = Path(snapshot_download(model, allow_patterns=HUB_FILE_PATTERNS))
            disable_progress_bar()  # Only now, since it also hides the download's progress.
            self._model = SiglipModel.from_pretrained(directory, use_safetensors=True, dtype=torch.float32)
            self._tokenizer = AutoTokenizer.from_pretrained(directory)
        except Exception as error:  # The hub client, its HTTP client and safetensors share no base class.
            cause = str(error).strip().partition("\n")[0]
            raise ModelError(
                f"the naming model {model!r} cannot be loaded: {cause}; give --model a directory "
                "with a copy of it"
            ) from error
        weight_paths = sorted(path.resolve() for path in directory.glob("*.safetensors"))
        identity = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in weight_paths]
        self.fingerprint = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]

    def embed_images(self, images: Sequence[BgrImage]) -> Float32Array:
        """Return the embeddings of `images`, each stretched to the model's square input."""
        side_px = self._model.config.vision_config.image_size
        batch = cv2.dnn.blobFromImages(images, 1 / 127.5, (side_px, side_px), (127.5,) * 3, swapRB=True)
        with torch.inference_mode():
            embeddings = self._model.vision_model(pixel_values=torch.from_numpy(batch)).pooler_output
        return _normalize_rows(embeddings.numpy())

    def embed_texts(self, texts: Sequence[str]) -> Float32Array:
        """Return the embeddings of `texts`, which are lowercased and padded as in the model's training."""
        tokens = self._tokenizer(
            [text.lower() for text in texts],
            padding="max_length",
            truncation=True,
            max_length=self._model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        )
        with torch.inference_mode():
            embeddings = self._model.text_model(input_ids=tokens["input_ids"]).pooler_output
        return _normalize_rows(embeddings.numpy())


def _normalize_rows(embeddings: Float32Array) -> Float32Array:
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
