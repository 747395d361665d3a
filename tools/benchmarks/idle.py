"""The CPU cost of an idle gate: python -m tools.benchmarks.idle [CLIP]...

Each CLIP is H.264 or H.265 of a quiet scene; the default is a synthetic 1080p25 road at 4 Mbit/s. The daemon,
and a process that only decodes every frame, read the same RTSP stream at once. It needs ffmpeg and mediamtx.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from edgerecog import synthetic
from tools.testing.cameras import RtspCamera, encode_h264
from tools.testing.harness import RunningDaemon, list_process_tree, measure_cpu_s

FPS = 25
WARM_UP_FRACTION = 0.2
DECODE_EVERY_FRAME = """
import sys, av
container = av.open(sys.argv[1], options={"rtsp_transport": "tcp"})
container.streams.video[0].codec_context.thread_count = 1
for frame in container.decode(video=0):
    pass
"""


def measure_idle_cost(directory: Path, clip: Path, duration_s: float) -> str:
    with RtspCamera(directory, clip, requires_password=False) as camera:
        camera.start()
        with RunningDaemon(directory, "--source", camera.url) as daemon:
            daemon.wait_for_status(camera="up")
            with subprocess.Popen([sys.executable, "-c", DECODE_EVERY_FRAME, camera.url]) as baseline:
                time.sleep(WARM_UP_FRACTION * duration_s)
                groups = [list_process_tree(daemon.process.pid), [daemon.process.pid], [baseline.pid]]
                start_cpu_s = [measure_cpu_s(pids) for pids in groups]
                time.sleep(duration_s)
                total, main_process, decoding = (
                    (measure_cpu_s(pids) - start_s) / duration_s
                    for pids, start_s in zip(groups, start_cpu_s, strict=True)
                )
                baseline.kill()
    return (
        f"{clip.name}: {total:.1%} of a core ({main_process:.1%} in the main process), "
        f"against {decoding:.1%} for decoding every frame: {total / decoding:.2f}×"
    )


@click.command(help=__doc__)
@click.argument("clips", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--seconds", type=click.FloatRange(min=0.5), default=30, help="How long to measure each clip.")
def main(clips: tuple[Path, ...], seconds: float) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if not clips:
            images = synthetic.render_frames(synthetic.draw_road((1920, 1080)), [], 4, FPS)
            clips = (encode_h264(directory / "synthetic.mp4", images, FPS, "-b:v", "4M"),)
        for clip in clips:
            click.echo(measure_idle_cost(directory, clip.absolute(), seconds))


if __name__ == "__main__":
    main()
