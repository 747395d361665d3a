"""Symmetric signatures of the Standard Webhooks specification, https://www.standardwebhooks.com."""

import base64
import hmac
import secrets

from edgerecog.errors import SettingsError

SECRET_PREFIX = "whsec_"
MIN_KEY_BYTES = 24  # The specification's minimum.
GENERATED_KEY_BYTES = 32


def generate_secret() -> str:
    """Return a random secret in the specification's format."""
    return SECRET_PREFIX + base64.b64encode(secrets.token_bytes(GENERATED_KEY_BYTES)).decode()


def parse_secret(secret: str) -> bytes:
    """Return the HMAC key: the base64 data after `whsec_`, or else the UTF-8 text. Raises `SettingsError`."""
    secret = secret.strip()
    key = secret.encode()
    if secret.startswith(SECRET_PREFIX):
        encoded_key = secret.removeprefix(SECRET_PREFIX).rstrip("=")
        try:
            key = base64.b64decode(encoded_key + "=" * (-len(encoded_key) % 4), validate=True)
        except ValueError:
            raise SettingsError(f"the webhook secret must have base64 text after {SECRET_PREFIX}") from None
    if len(key) < MIN_KEY_BYTES:
        raise SettingsError(
            f"the webhook secret must have at least {MIN_KEY_BYTES} bytes, got {len(key)}; "
            "omit it, and the bridge generates one"
        )
    return key


def build_signature_headers(key: bytes, message_id: str, unix_s: float, body: bytes) -> dict[str, str]:
    """Return the `webhook-*` headers of an attempt that is made at `unix_s`."""
    timestamp = str(int(unix_s))
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
    }
