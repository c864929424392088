"""The gate's figures from Beam's workers, none of which holds more than one piece of the test split.

Which rows count depends on the whole split, so there are three passes. The first scores each piece and stores the
scores. The second finds the ranges of scores. The third adds up the metrics' sums.
"""

from mlcore.data.beam import run_passes
from mlcore.evaluation.distributed.scoring import Scoring
from mlcore.evaluation.judging import Judged, Request
from mlcore.evaluation.sums import merged
from mlcore.storage import Location


def judge_on_beam(request: Request, folder: Location) -> Judged:
    """`folder` is for the scores, and is removed at the end."""
    first = Scoring(request, folder)
    judged: Judged = run_passes(first, 3, len(request.pieces), merged, request.config.beam.args, folder)
    return judged
