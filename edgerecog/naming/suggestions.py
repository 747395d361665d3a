"""Rank make and model names for groups of vehicles, by zero-shot classification of their thumbnails."""

import hashlib
import io
import os
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Protocol

import cv2
import numpy as np

from edgerecog.arrays import BgrImage, Float32Array
from edgerecog.cache import FileCache
from edgerecog.enrollment.clustering import sample_evenly
from edgerecog.errors import GalleryError, ModelError
from edgerecog.gallery import Entry
from edgerecog.parallel import ProgressCallback, no_progress

DEFAULT_MODEL = "google/siglip2-base-patch16-224"
PROMPT_TEMPLATE = "the rear of a {} car."
SUGGESTION_COUNT = 5
MAX_THUMBNAIL_COUNT = 6  # For one group. Each costs most of a second of CPU time.
WHITENING_REGULARIZATION = 0.01  # As a fraction of the total variance.
BATCH_SIZE = 16
MAX_CACHE_BYTES = 256 << 20
MAX_NAME_AGE_DAYS = 365
MAX_THUMBNAIL_AGE_DAYS = 30


class Encoder(Protocol):
    """Maps images and text to unit vectors, of shape (N, D), in one space."""

    fingerprint: str
    """Identifies the weights."""

    def embed_images(self, images: Sequence[BgrImage]) -> Float32Array: ...

    def embed_texts(self, texts: Sequence[str]) -> Float32Array: ...


def load_encoder(model: str | None = None) -> Encoder:
    """Load `model`, a directory or a name on the hub, or else the default.

    Raises `ModelError`, also if the extra is missing.
    """
    if not (find_spec("torch") and find_spec("transformers")):
        raise ModelError("name suggestions need the extra 'naming': pip install 'edgerecog[naming]'")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # The hub client reads it on import.
    from edgerecog.naming.siglip import SiglipEncoder

    return SiglipEncoder(model or DEFAULT_MODEL)


class NameSuggester:
    """Suggests names from `names`. Embeddings are cached, so each name and thumbnail is embedded once."""

    def __init__(
        self, encoder: Encoder, names: Sequence[str], progress: ProgressCallback = no_progress
    ) -> None:
        self._encoder = encoder
        self._names = names
        self._progress = progress
        self._name_cache = FileCache("name-embeddings", MAX_CACHE_BYTES, MAX_NAME_AGE_DAYS)
        self._thumbnail_cache = FileCache("thumbnail-embeddings", MAX_CACHE_BYTES, MAX_THUMBNAIL_AGE_DAYS)
        self._name_embeddings = whiten_embeddings(
            self._embed_prompts([PROMPT_TEMPLATE.format(name) for name in names])
        )

    def suggest_names(self, entries: Sequence[Entry]) -> list[str]:
        """Return the `SUGGESTION_COUNT` names with the highest mean similarity to `entries`, best first."""
        embeddings = [self._embed_thumbnail(entry) for entry in sample_evenly(entries, MAX_THUMBNAIL_COUNT)]
        similarities = self._name_embeddings @ np.mean(embeddings, axis=0)
        ranking = np.argsort(-similarities, kind="stable")
        return [self._names[index] for index in ranking[:SUGGESTION_COUNT]]

    def embed_entries(self, entries: Sequence[Entry]) -> Float32Array:
        """Return the embeddings of the entries' redacted thumbnails, of shape (N, D)."""
        entries_with_progress = self._progress(entries, len(entries), "Embedding vehicles")
        return np.stack([self._embed_thumbnail(entry) for entry in entries_with_progress])

    def _embed_thumbnail(self, entry: Entry) -> Float32Array:
        cache_key = self._encoder.fingerprint + hashlib.sha256(entry.read_thumbnail()).hexdigest()
        content = self._thumbnail_cache.read_file(cache_key)
        if content is None:
            content = self._encoder.embed_images([_decode_thumbnail(entry)]).tobytes()
            self._thumbnail_cache.write_file(cache_key, content)
        return np.frombuffer(content, np.float32)

    def _embed_prompts(self, prompts: Sequence[str]) -> Float32Array:
        cache_key = self._encoder.fingerprint
        embedding_by_prompt = _decode_embeddings(self._name_cache.read_file(cache_key))
        missing = [prompt for prompt in prompts if prompt not in embedding_by_prompt]
        batches = [missing[start : start + BATCH_SIZE] for start in range(0, len(missing), BATCH_SIZE)]
        if batches:
            try:
                for batch in self._progress(batches, len(batches), "Embedding names, once"):
                    embedding_by_prompt.update(zip(batch, self._encoder.embed_texts(batch), strict=True))
            finally:  # An interrupted run resumes from its last batch.
                self._name_cache.write_file(cache_key, _encode_embeddings(embedding_by_prompt))
        return np.stack([embedding_by_prompt[prompt] for prompt in prompts])


def whiten_embeddings(embeddings: Float32Array) -> Float32Array:
    """Center the rows of `embeddings`, multiply them by their regularized inverse covariance, and normalize.

    The mean and the strongest directions hold what many names share, such as the prompt and a make's region.
    Suppressing them leaves what distinguishes one model.
    """
    centered = embeddings - embeddings.mean(axis=0)
    scatter = centered.T @ centered
    regularizer = WHITENING_REGULARIZATION * np.trace(scatter) * np.eye(len(scatter))
    whitened = np.linalg.solve(scatter + regularizer, centered.T).T
    return whitened / np.linalg.norm(whitened, axis=1, keepdims=True)


def _decode_thumbnail(entry: Entry) -> BgrImage:
    image = cv2.imdecode(np.frombuffer(entry.read_thumbnail(), np.uint8), cv2.IMREAD_COLOR)
    if image is None:
        raise GalleryError(f"the thumbnail from {entry.source!r} cannot be decoded")
    return image.astype(np.uint8)


def _encode_embeddings(embedding_by_prompt: dict[str, Float32Array]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, prompts=list(embedding_by_prompt), embeddings=list(embedding_by_prompt.values()))
    return buffer.getvalue()


def _decode_embeddings(content: bytes | None) -> dict[str, Float32Array]:
    if content is None:
        return {}
    with np.load(io.BytesIO(content)) as arrays:
        return dict(zip(arrays["prompts"].tolist(), arrays["embeddings"], strict=True))
