"""The `edgerecog evaluate` command."""

from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import click

from edgerecog.cli import options
from edgerecog.evaluation import metrics, protocols
from edgerecog.imaging.photo_files import find_labeled_photos, find_photos
from edgerecog.outputs import check_output_is_not_input


@click.command(
    epilog="""\b
Examples:
  edgerecog evaluate photos/
  edgerecog evaluate photos/ --strangers others/ --report report.html
  edgerecog evaluate photos/ --method paper --region whole"""
)
@click.argument("photos", type=options.DIRECTORY)
@click.option(
    "--strangers",
    "impostor_directory",
    type=options.DIRECTORY,
    help="Photos of models that are not among the labels.",
)
@click.option(
    "--method",
    type=click.Choice(["default", "paper"]),
    default="default",
    help="'paper' is the LHD paper's matcher, as a baseline. It never reports unknown.",
)
@click.option(
    "--region",
    type=click.Choice(["bumper", "whole"]),
    help="What --method paper compares: from the tail lights down (the default), or the window too.",
)
@options.cropped
@options.false_accept_rate
@click.option(
    "--report",
    "report_path",
    type=options.FILE,
    callback=options.validate_report_path,
    help="Write an HTML page with curves, confusions and every error.",
)
@options.as_json
def evaluate(
    photos: Path,
    impostor_directory: Path | None,
    method: str,
    region: str | None,
    cropped: bool,
    false_accept_rate: float,
    report_path: Path | None,
    as_json: bool,
) -> None:
    """Measure accuracy on PHOTOS, where each subdirectory is a label."""
    if region and (method != "paper" or cropped):
        raise click.UsageError("--region needs --method paper, and cannot be combined with --cropped")
    paths_by_label = find_labeled_photos(photos)
    impostor_paths = find_photos(impostor_directory) if impostor_directory else []
    check_output_is_not_input(report_path, chain(impostor_paths, *paths_by_label.values()))

    progress = options.show_progress
    read_samples = partial(protocols.read_samples, paths_by_label, impostor_paths, cropped, progress)
    if method == "paper":
        from edgerecog.evaluation.lhd_baseline import REGIONS, LhdBaseline

        baseline = LhdBaseline(REGIONS[region or "bumper"])
        evaluation = baseline.evaluate(read_samples(baseline.create_sample), progress)
    else:
        evaluation = protocols.evaluate_samples(read_samples(), progress)

    summary = metrics.summarize_evaluation(evaluation, false_accept_rate)
    if as_json:
        options.print_json(summary)
    else:
        click.echo(_format_summary(summary))
    if report_path:
        from edgerecog.evaluation.report import write_report

        write_report(evaluation, summary, cropped, report_path)


def _format_summary(summary: dict[str, Any]) -> str:
    lines = [
        "{photos} photos of {labels} labels; no vehicle found in {no_vehicle}".format(**summary),
        f"{'':15}{'top-1':>7}  {'95% interval':14}{'top-3':>7}{'top-5':>8}",
    ]
    for protocol in ("one_shot", "leave_one_out"):
        row = summary[protocol]
        title = protocol.replace("_", "-")
        interval = "{:.1%}–{:.1%}".format(*row["top1_interval"])
        lines.append(f"{title:15}{row['top1']:7.1%}  {interval:14}{row['top3']:7.1%}{row['top5']:8.1%}")
    open_set = summary["open_set"]
    lines.append(
        "accepted: {right_and_accepted:.1%} correct, {wrong_and_accepted:.1%} incorrect".format(**open_set)
    )
    if open_set["strangers"]:
        lines.append("strangers accepted: {strangers_accepted} of {strangers}".format(**open_set))
    return "\n".join(lines)
