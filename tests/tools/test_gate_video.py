from types import SimpleNamespace

from click.testing import CliRunner

from tools.evaluation.gate_video import VARIANTS, ExpectedPassage, main, match_passages


def test_match_passages_each_row_takes_one_event_with_its_direction_and_span():
    rows = [
        ExpectedPassage(2, 4, "away", True),
        ExpectedPassage(10, 12, "away", True),
        ExpectedPassage(20, 22, "away", False),
    ]
    matching, repeated, reversed_direction, late = (
        SimpleNamespace(position_s=position_s, direction=direction)
        for position_s, direction in [(1.1, "away"), (3, "away"), (11, "toward"), (13.1, "away")]
    )
    missed, false_passages = match_passages([matching, repeated, reversed_direction, late], rows)
    assert (missed, false_passages) == ([rows[1]], [repeated, reversed_direction, late])


def test_gate_video_one_clip_prints_row_for_each_variant(data):
    result = CliRunner().invoke(main, [str(data), "--clip", "wet-*"], catch_exceptions=False)
    for name in VARIANTS:
        assert f"| {name} | 1 | 0 | 0 | 0 |" in " ".join(result.output.split())
