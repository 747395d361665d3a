"""Broker URLs, and a synchronous MQTT connection whose calls block until the broker acknowledges them."""

import socket
import ssl
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from edgerecog.errors import BrokerError, BrokerRefusalError, SettingsError
from edgerecog.events.tls import create_tls_context

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
KEEPALIVE_INTERVAL_S = 15  # The broker publishes the last will after 1.5 intervals without a packet.
ACKNOWLEDGMENT_TIMEOUT_S = 10.0
LOGIN_FAILURE_REASONS = ("Bad user name or password", "Not authorized")


@dataclass(frozen=True, slots=True)
class Broker:
    """A broker's address, credentials and TLS context. `str()` is HOST:PORT, which is safe to log."""

    host: str
    port: int
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    tls_context: ssl.SSLContext | None = None

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def parse_broker(
    url: str,
    password: str | None = None,
    ca: Path | None = None,
    certificate: Path | None = None,
    key: Path | None = None,
) -> Broker:
    """Parse an mqtt:// or mqtts:// URL, and load the TLS files. Raises `SettingsError`.

    `password` takes precedence over one in the URL. `ca`, `certificate` and `key` are the PEM files of the
    broker's certificate authority, the client's certificate and the client's private key.
    """
    try:
        parts = urlsplit(url)
        port = parts.port or DEFAULT_PORTS[parts.scheme]
        host = (parts.hostname or "").encode("idna").decode()
        has_extra_parts = parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme not in DEFAULT_PORTS or not host or has_extra_parts:
            raise ValueError
    except (ValueError, KeyError):  # Both the URL and the exception's text may contain the password.
        raise SettingsError(
            "invalid broker URL; expected mqtt://USER@HOST:PORT, or mqtts:// for TLS"
        ) from None
    if password is None and parts.password is not None:
        password = unquote(parts.password)
    if password is not None and not parts.username:
        raise SettingsError(f"the broker's password needs a user name: {parts.scheme}://USER@{host}")
    if parts.scheme == "mqtt" and (ca or certificate or key):
        raise SettingsError(f"certificates are configured, but mqtt:// is not encrypted; use mqtts://{host}")
    tls_context = create_tls_context(ca, certificate, key) if parts.scheme == "mqtts" else None
    return Broker(host, port, parts.username and unquote(parts.username), password, tls_context)


class Connection:
    """An MQTT 5 connection with a retained last will. Construction connects.

    MQTT 5 is required because an MQTT 3 broker also acknowledges messages that its access rules discard.
    A rejected login, certificate or topic raises `BrokerRefusalError`, and any other failure `BrokerError`.
    """

    def __init__(self, broker: Broker, client_id: str, will_topic: str, will_payload: bytes) -> None:
        self._broker = broker
        self._acknowledgments: list[ReasonCode] = []
        self._client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=MQTTv5)
        self._client.on_connect = self._on_acknowledgment
        self._client.on_publish = self._on_acknowledgment
        self._client.username_pw_set(broker.user, broker.password)
        self._client.will_set(will_topic, will_payload, qos=1, retain=True)
        if broker.tls_context:
            self._client.tls_set_context(broker.tls_context)

        self._send_connect()
        reason = self._wait_for_acknowledgment()
        if reason.is_failure:
            if reason.getName() in LOGIN_FAILURE_REASONS:
                raise BrokerRefusalError(f"{broker} refused the login; check the user and the password")
            raise BrokerError(f"{broker} refused the connection: {reason}")

    def publish(self, topic: str, payload: bytes, retain: bool = False, expiry_s: int | None = None) -> None:
        """Publish with QoS 1, and block until the broker acknowledges the message.

        The broker discards the message, even a retained one, after `expiry_s`.
        """
        properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        if expiry_s is not None:
            properties.MessageExpiryInterval = expiry_s
        self._client.publish(topic, payload, qos=1, retain=retain, properties=properties)
        reason = self._wait_for_acknowledgment()
        if reason.is_failure:
            raise BrokerRefusalError(f"{self._broker} refused a message on {topic}: {reason}")

    def run_network_loop(self, timeout_s: float = 0.0) -> None:
        """Process network traffic for at most `timeout_s`. Call it every few seconds to send keepalives."""
        error_code = self._client.loop(timeout_s)
        # A broker may refuse and then disconnect. The pending refusal is the more specific error.
        if error_code and not self._acknowledgments:
            raise BrokerError(f"{self._broker} closed the connection")

    def close(self) -> None:
        """Disconnect, and make the broker publish the last will."""
        self._client.disconnect(ReasonCode(PacketTypes.DISCONNECT, "Disconnect with will message"))

    def _on_acknowledgment(
        self,
        _client: Client,
        _userdata: object,
        _flags_or_id: object,
        reason: ReasonCode,
        _properties: object,
    ) -> None:
        self._acknowledgments.append(reason)

    def _send_connect(self) -> None:
        try:
            self._client.connect(self._broker.host, self._broker.port, KEEPALIVE_INTERVAL_S)
        except ssl.SSLCertVerificationError as error:
            raise BrokerRefusalError(
                f"{self._broker} is not trusted: {error.verify_message}; pass its CA certificate with --ca, "
                "and use the host name that is in its certificate"
            ) from error
        except OSError as error:
            raise BrokerError(f"{self._broker}: {error.strerror or error}") from error
        client_socket = self._client.socket()
        if isinstance(client_socket, socket.socket):
            client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _wait_for_acknowledgment(self) -> ReasonCode:
        deadline_s = time.monotonic() + ACKNOWLEDGMENT_TIMEOUT_S
        while not self._acknowledgments:
            if time.monotonic() > deadline_s:
                raise BrokerError(f"{self._broker} did not respond within {ACKNOWLEDGMENT_TIMEOUT_S:.0f} s")
            self.run_network_loop(timeout_s=1.0)
        return self._acknowledgments.pop()
