import pandas as pd

from tests.support.targets import create_references, create_target
from wmir.answers import Answer, Query
from wmir.metrics.grounding.scorer import GroundingScorer
from wmir.metrics.metric import score_with_metric
from wmir.metrics.summary import score_answers
from wmir.settings import ScoringSettings


def test_score_answers_equals_score_with_metric():
    targets = [create_target((0, 0, 0.5, 1), image=str(image), environment=str(image % 6)) for image in range(12)]
    scorer = GroundingScorer(create_references(*targets), ScoringSettings())
    batches = [
        {Query(str(image), "Mug"): Answer("", ((0.0, 0.0, image / 12, 1.0),) if image else ()) for image in images}
        for images in (range(11, 4, -1), [], range(7))  # unordered, with an empty batch and two repeated queries
    ]
    actual, expected = score_answers(scorer, batches), score_with_metric(scorer, batches)
    pd.testing.assert_frame_equal(actual.rows, expected.rows, check_exact=True)
    assert actual.summary == expected.summary
    assert (actual.summary.row_count, actual.summary.values["match_rate"]) == (12, 8 / 12)
