"""Synthetic photos, and directories of them."""

from functools import cache

import cv2

from edgerecog import synthetic

render_photo = cache(synthetic.render_photo)


def save_image(file, image):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(cv2.imencode(file.suffix, image)[1].tobytes())
    return file


def save_labeled_photos(directory, designs, each=2):
    """Write `each` photos to a subdirectory for every label. `designs` maps labels to design numbers."""
    for label, design in designs.items():
        for seed in range(each):
            save_image(directory / label / f"{seed}.jpg", render_photo(design, seed))
    return directory


def render_rear_crop(design, seed):
    """Return a pre-cropped photo: the vehicle alone, from its window to its bumper."""
    return synthetic.draw_vehicle(design, seed).image[210:620, 70:810].copy()
