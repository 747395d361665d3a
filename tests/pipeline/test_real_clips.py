"""The pipeline on real footage from fixed cameras."""

from tools.evaluation.gate_video import match_passages, read_expected_passages, run_clip


def test_pipeline_gate_video_has_no_missed_or_false_passage(recognizer, data):
    errors = {
        path.name: match_passages(run_clip(path, recognizer), expected)
        for path, expected in read_expected_passages(data).items()
    }
    assert len(errors) == 11
    assert errors == dict.fromkeys(errors, ([], []))
