"""Build, audit and edit galleries, and store passages for on-device enrollment."""
