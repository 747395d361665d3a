"""Time photo to verdict in whichever release runs this file. It uses only the documented API.

python -P tools/benchmarks/photo_worker.py GALLERY

Each input line is a JSON list of photo paths. Each output line lists their CPU times in seconds.
"""

import io
import json
import sys
import time
from pathlib import Path

import cv2

from edgerecog import Recognizer, open_gallery, read_photo


def time_photo(recognizer: Recognizer, encoded_photo: bytes) -> float:
    """Return the CPU time from a photo's bytes to its verdict."""
    start_s = time.process_time()
    recognizer.recognize(read_photo(io.BytesIO(encoded_photo)).picture)
    return time.process_time() - start_s


def main() -> None:
    cv2.setNumThreads(1)
    recognizer = Recognizer(open_gallery(sys.argv[1]))
    for line in sys.stdin:
        encoded_photos = [Path(path).read_bytes() for path in json.loads(line)]
        print(json.dumps([time_photo(recognizer, encoded) for encoded in encoded_photos]), flush=True)


if __name__ == "__main__":
    main()
