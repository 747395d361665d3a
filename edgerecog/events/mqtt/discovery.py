"""The discovery messages that announce a gate's entities to Home Assistant."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any, get_args

from edgerecog.events.mqtt.topics import get_last_seen_subtopic, sanitize_topic_level
from edgerecog.events.schema import VerificationResult

EntityConfig = dict[str, Any]
# Keyed by component and object ID. Both are part of the entity's identity, so neither may be renamed.
Entities = dict[tuple[str, str], EntityConfig]


def build_discovery_messages(
    prefix: str, gate_name: str, root_topic: str, has_pictures: bool, particular_labels: Iterable[str]
) -> dict[str, EntityConfig]:
    """Return the configuration of each Home Assistant entity, keyed by its topic under `prefix`.

    The entities read the gate's topics under `root_topic`. Each of `particular_labels` gets a sensor.
    """
    entities = _build_vehicle_entities(root_topic) | _build_verification_entities(root_topic)
    if has_pictures:
        entities["image", "picture"] = {
            "name": "Last picture",
            "image_topic": f"{root_topic}/picture",
            "content_type": "image/jpeg",
        }
    for entity_config in entities.values():
        entity_config["availability_topic"] = f"{root_topic}/availability"
    # When a vehicle was last seen stays true while the gate is offline.
    entities |= _build_last_seen_entities(root_topic, particular_labels)

    node_id = sanitize_topic_level(root_topic.replace("/", "_", 1))
    software_version = version("edgerecog")
    common_config = {
        "qos": 1,
        "device": {
            "identifiers": [node_id],
            "name": gate_name,
            "model": "edgerecog",
            "sw_version": software_version,
        },
        "origin": {"name": "edgerecog", "sw_version": software_version},
    }
    return {
        f"{prefix}/{component}/{node_id}/{object_id}/config": {
            **entity_config,
            **common_config,
            "unique_id": f"{node_id}_{object_id}",
        }
        for (component, object_id), entity_config in entities.items()
    }


def _build_live_event_template(event_type_key: str) -> str:
    """Home Assistant ignores an empty object, so a late or repeated event triggers no automation."""
    live_event = f"dict(value_json, event_type=value_json.{event_type_key})"
    return "{{ ({} if value_json.replayed else " + live_event + ") | tojson }}"


def _build_vehicle_entities(root_topic: str) -> Entities:
    """In each template, Home Assistant reads the text "None" as an unknown state."""
    return {
        ("event", "vehicle"): {
            "name": "Vehicle",
            "icon": "mdi:car-back",
            "state_topic": f"{root_topic}/vehicle",
            "event_types": ["recognized", "unknown"],
            "value_template": _build_live_event_template("outcome"),
        },
        ("sensor", "model"): {
            "name": "Last model",
            "icon": "mdi:car-search",
            "state_topic": f"{root_topic}/last_vehicle",
            "value_template": "{{ value_json.label or 'Unknown model' }}",
            "json_attributes_topic": f"{root_topic}/last_vehicle",
        },
        ("sensor", "color"): {
            "name": "Last color",
            "icon": "mdi:palette",
            "state_topic": f"{root_topic}/last_vehicle",
            "value_template": "{{ value_json.color or 'None' }}",
        },
        ("binary_sensor", "camera"): {
            "name": "Camera",
            "device_class": "connectivity",
            "entity_category": "diagnostic",
            "state_topic": f"{root_topic}/status",
            "value_template": "{{ {'up': 'ON', 'none': 'None'}.get(value_json.camera, 'OFF') }}",
        },
    }


def _build_verification_entities(root_topic: str) -> Entities:
    return {
        ("event", "verification"): {
            "name": "Verification",
            "icon": "mdi:card-account-details",
            "state_topic": f"{root_topic}/verification",
            "event_types": get_args(VerificationResult),
            "value_template": _build_live_event_template("result"),
        },
        ("binary_sensor", "mismatch"): {
            "name": "Mismatch",
            "device_class": "problem",
            "state_topic": f"{root_topic}/last_verification",
            "value_template": "{{ 'ON' if value_json.result == 'mismatch' else 'OFF' }}",
            "json_attributes_topic": f"{root_topic}/last_verification",
        },
    }


def _build_last_seen_entities(root_topic: str, labels: Iterable[str]) -> Entities:
    entities: Entities = {}
    for label in labels:
        subtopic = get_last_seen_subtopic(label)
        entities["sensor", subtopic.replace("/", "_")] = {
            "name": f"{label} last seen",
            "device_class": "timestamp",
            "state_topic": f"{root_topic}/{subtopic}",
            "value_template": "{{ value_json.time }}",
            "json_attributes_topic": f"{root_topic}/{subtopic}",
        }
    return entities
