"""The gallery model and its file format, which docs/gallery-format.md specifies."""

from edgerecog.gallery.file import lock_gallery, open_gallery, save_gallery
from edgerecog.gallery.model import Entry, Gallery

__all__ = ["Entry", "Gallery", "lock_gallery", "open_gallery", "save_gallery"]
