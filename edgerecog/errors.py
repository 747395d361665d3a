"""Exceptions for errors that a user can correct. Each message names what failed and gives a remedy."""


class EdgerecogError(Exception):
    """The base class. The command line prints these as one line, without a traceback."""


class KernelError(EdgerecogError):
    """The compiled kernels are missing, or do not support this CPU."""


class ModelError(EdgerecogError):
    """A model file is missing, or does not match the fitted constants in models/parameters.json."""


class PhotoError(EdgerecogError):
    """An image cannot be read, written or used."""


class GalleryError(EdgerecogError):
    """A gallery cannot be read, written or changed as requested."""


class SettingsError(EdgerecogError):
    """A command-line option or a value in the settings file is invalid or cannot be applied."""


class CameraError(EdgerecogError):
    """A source delivers no frames. The message never contains a password."""


class CameraAuthenticationError(CameraError):
    """A camera refused the user or password."""


class JournalError(EdgerecogError):
    """The event journal cannot be opened or read."""


class RequestError(EdgerecogError):
    """A gate rejected a request, or did not respond to it."""


class StateError(EdgerecogError):
    """A file in a gate's state directory cannot be read or written."""


class DeliveryError(EdgerecogError):
    """A bridge's destination did not acknowledge a message. No secret is in the error's message."""


class WebhookError(DeliveryError):
    """A webhook request failed. `status` is None without a response; `retry_after_s` is a requested delay."""

    def __init__(self, message: str, status: int | None = None, retry_after_s: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after_s = retry_after_s


class CredentialError(EdgerecogError):
    """A badge or plate is invalid, or its record cannot be changed as requested. No message contains it."""


class BrokerError(DeliveryError):
    """An MQTT broker is unreachable or did not acknowledge a message. No password is in the message."""


class BrokerRefusalError(BrokerError):
    """An MQTT broker is reachable, but a password, a certificate or an access rule was rejected."""
