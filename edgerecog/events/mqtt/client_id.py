"""The bridge's MQTT client ID, which is the same at every start."""

import hashlib
import logging
import secrets
from pathlib import Path

from edgerecog.errors import StateError
from edgerecog.files import read_optional_file, write_state_file

log = logging.getLogger(__name__)


def load_client_id(seed_path: Path, root_topic: str) -> str:
    """Return an ID of 23 characters, which every broker must accept, from the seed in `seed_path`.

    The random seed is stored on first use. `root_topic` separates gates whose disks were cloned.
    """
    seed = read_optional_file(seed_path)
    if seed is None:
        seed = secrets.token_hex(16).encode()
        try:
            write_state_file(seed_path, seed)
        except StateError as error:
            log.warning(
                "%s; the MQTT client ID is derived from the topic alone until the seed is stored", error
            )
            seed = b""
    return "edgerecog" + hashlib.sha256(seed + root_topic.encode()).hexdigest()[:14]
