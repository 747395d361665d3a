"""Opens V4L2 cameras, such as USB ones."""

import errno

import av
from av.container import InputContainer

from edgerecog.capture.source import DEVICE_FPS, Source
from edgerecog.errors import CameraError

NOT_A_CAMERA = "it is not a V4L2 camera; for a Pi camera module use 'rpicam'"
REASONS_BY_ERRNO = {
    errno.EACCES: "permission denied; add this user to the group 'video'",
    errno.EPERM: "the service's device policy denies access; restart the service, or check DeviceAllow=",
    errno.ENOENT: "No such file or directory; see what is in /dev/v4l/by-id",
    errno.EBUSY: "another program is using it",
    errno.ENOTTY: NOT_A_CAMERA,
    errno.ENODEV: NOT_A_CAMERA,
}


def open_v4l2_camera(source: Source) -> InputContainer:
    """Open the device at the mode nearest to the requested one. Raises CameraError."""
    options = {
        "video_size": f"{source.device.width_px}x{source.device.height_px}",
        "framerate": str(DEVICE_FPS),
    }
    try:
        try:  # USB 2 carries 720p at a useful rate only as JPEG.
            return av.open(source.address, "r", format="v4l2", options=options | {"input_format": "mjpeg"})
        except av.error.ArgumentError:
            return av.open(source.address, "r", format="v4l2", options=options)
    except av.FFmpegError as error:
        reason = REASONS_BY_ERRNO.get(error.errno or 0, f"the device cannot be opened: {error.strerror}")
        raise CameraError(reason) from None
