"""Recognize the make and model of each vehicle passing a gate. docs/python.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgerecog.enrollment.builder import build_gallery
    from edgerecog.errors import EdgerecogError
    from edgerecog.events.schema import (
        CurrentVehicle,
        Gap,
        StateResponse,
        StatusEvent,
        VehicleEvent,
        VerificationEvent,
    )
    from edgerecog.events.subscriber import Subscriber
    from edgerecog.gallery import Gallery, open_gallery
    from edgerecog.imaging.photos import Photo, read_photo
    from edgerecog.recognition.recognizer import Recognizer
    from edgerecog.recognition.verdict import Candidate, Verdict

__all__ = [
    "Candidate",
    "CurrentVehicle",
    "EdgerecogError",
    "Gallery",
    "Gap",
    "Photo",
    "Recognizer",
    "StateResponse",
    "StatusEvent",
    "Subscriber",
    "VehicleEvent",
    "Verdict",
    "VerificationEvent",
    "build_gallery",
    "open_gallery",
    "read_photo",
]

# Each module is imported on first use, so that a program that only subscribes never loads OpenCV.
_EXPORTS_BY_MODULE = {
    "enrollment.builder": ("build_gallery",),
    "errors": ("EdgerecogError",),
    "events.schema": (
        "CurrentVehicle",
        "Gap",
        "StateResponse",
        "StatusEvent",
        "VehicleEvent",
        "VerificationEvent",
    ),
    "events.subscriber": ("Subscriber",),
    "gallery": ("Gallery", "open_gallery"),
    "imaging.photos": ("Photo", "read_photo"),
    "recognition.recognizer": ("Recognizer",),
    "recognition.verdict": ("Candidate", "Verdict"),
}


def __getattr__(name: str) -> Any:
    for module_name, exported_names in _EXPORTS_BY_MODULE.items():
        if name in exported_names:
            return getattr(import_module(f"{__name__}.{module_name}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
