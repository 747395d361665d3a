"""Builds the Debian packages, and tests them under real systemd."""
