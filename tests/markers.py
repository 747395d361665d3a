"""Marks for tests that need real servers. In CI, which installs them, nothing is skipped."""

import os
import shutil

import pytest


def needs(is_available, requirement):
    """Return a mark that skips a test outside CI unless `is_available`."""
    return pytest.mark.skipif(
        not is_available and os.environ.get("CI") != "true", reason=f"needs {requirement}"
    )


needs_ffmpeg = needs(shutil.which("ffmpeg"), "ffmpeg")
needs_rtsp = needs(shutil.which("ffmpeg") and shutil.which("mediamtx"), "ffmpeg and mediamtx")
needs_mosquitto = needs(shutil.which("mosquitto"), "mosquitto")
needs_chromium = needs(shutil.which("chromium"), "chromium")
