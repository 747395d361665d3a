"""Scripts that draw the images in the README and the docs."""
