"""Synthetic templates and passages for the gallery and enrollment tests."""

from functools import cache

from edgerecog import synthetic
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.enrollment.builder import enroll_image
from edgerecog.gallery import Gallery
from edgerecog.recognition.recognizer import Recognizer
from edgerecog.recognition.templates import assemble_gallery
from tools.evaluation.enrollment import record_image


@cache
def build_synthetic_templates(label, design, seeds=(0, 1)):
    """Return a gallery with one synthetic photo of `design` for each seed."""
    photos = {f"{seed}.jpg": synthetic.render_photo(design, seed) for seed in seeds}
    return assemble_gallery(
        [enroll_image(photo, label, name, False, get_thread_detector()) for name, photo in photos.items()]
    )


def list_labels(gallery):
    """Return the label of every entry, sorted."""
    return sorted(entry.label for entry in gallery.entries)


def record_synthetic_passage(store, design, seed):
    """Store an unknown passage whose `seq` is `100 * design + seed`, and return its event."""
    return record_image(
        store, synthetic.render_photo(design, seed), 100 * design + seed, Recognizer(Gallery())
    )
