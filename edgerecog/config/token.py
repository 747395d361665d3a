"""The bearer token that authorizes requests to the set-up page, and requests that change state."""

import hmac
import secrets
from pathlib import Path

from edgerecog.files import read_optional_file, write_state_file

TOKEN_FILE_NAME = "web-token"
TOKEN_BYTES = 24


def read_token(state_directory: Path) -> str:
    """Return the stored token. If there is none, return an empty string, which authorizes no request."""
    content = read_optional_file(state_directory / TOKEN_FILE_NAME) or b""
    return content.decode(errors="replace").strip()


def is_valid_token(state_directory: Path, candidate: str) -> bool:
    """Return whether `candidate` is the stored token, in constant time."""
    token = read_token(state_directory)
    return bool(token) and hmac.compare_digest(candidate.encode(), token.encode())


def create_token(state_directory: Path) -> str:
    """Generate, store and return a new token, which invalidates the previous one."""
    token = secrets.token_urlsafe(TOKEN_BYTES)
    write_state_file(state_directory / TOKEN_FILE_NAME, f"{token}\n".encode())
    return token
