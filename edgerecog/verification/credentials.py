"""Credential equivalence and keyed hashing. No message of this package contains a credential."""

import hmac
import secrets
from pathlib import Path

from edgerecog.errors import CredentialError, StateError
from edgerecog.files import read_optional_file, write_state_file
from edgerecog.labels import normalize_label

KEY_FILE_NAME = "credentials.key"
KEY_BYTES = 32
HASH_BYTES = 16
MAX_CREDENTIAL_LENGTH = 256


def normalize_credential(credential: str | int) -> str:
    """Return the hashed form, which ignores case, spaces and Unicode form. Raises `CredentialError`."""
    text = str(credential)
    if len(text) > MAX_CREDENTIAL_LENGTH:
        raise CredentialError(f"credential has {len(text)} characters; the limit is {MAX_CREDENTIAL_LENGTH}")
    # The uncached function retains no credential in memory.
    normalized = normalize_label.__wrapped__(text).replace(" ", "")
    if not normalized:
        raise CredentialError("credential is empty")
    if not normalized.isprintable():
        raise CredentialError(
            "credential contains a control code or is not UTF-8; remove the reader's framing"
        )
    return normalized


def compute_keyed_hash(key: bytes, text: str) -> bytes:
    """Return the first `HASH_BYTES` of the HMAC-SHA-256 of `text`."""
    return hmac.digest(key, text.encode(), "sha256")[:HASH_BYTES]


def load_key(state_directory: Path, may_create: bool) -> bytes:
    """Return the hash key. If there is none and `may_create`, generate one. Raises `StateError`."""
    path = state_directory / KEY_FILE_NAME
    key = read_optional_file(path)
    if key is None and may_create:
        key = secrets.token_bytes(KEY_BYTES)
        write_state_file(path, key)
    if key is None:
        raise StateError(f"{path} is missing, so no stored credential can be found; restore it from a backup")
    return key
