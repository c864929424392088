"""The select stage: picks the checkpoint to export."""

import logging

from mlcore.learners import learner_of
from mlcore.learners.selection import Scores, choose
from mlcore.learners.tfx.learner import saved_by_run_fn
from mlcore.records.training import Selected, Trained, Transformed
from mlcore.runs.run import Run
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.outputs import Output

log = logging.getLogger(__name__)

REVISION = 1


def select(run: Run) -> Output[Selected]:
    trained, outputs = run.output("train", Trained).value, run.workspace.outputs("select", Selected)
    output = outputs.obtain(select_key(run), lambda _: _chosen(run, trained))
    if not output.cached:
        for each in trained.checkpoints:
            log.info(
                "select: %s %s",
                "*" if each.step == output.value.checkpoint.step else " ",
                f"step {each.step:>6}  {_scores(each.scores)}".rstrip(),
            )
        log.info("select: %s", output.value.reason)
        for member in output.value.checkpoint.members:
            share = f"weight {member.weight:.2f}" if member.weight else "dropped"
            log.info("select: %-11s %-11s  %s", member.name, share, _scores(member.scores))
    return output


def select_key(run: Run) -> str:
    trained = run.output("train", Trained)
    # A training that is done again after a clean-up has the same key and other files.
    return fingerprint(REVISION, trained.key, [each.file for each in trained.value.checkpoints], run.config.select)


def _chosen(run: Run, trained: Trained) -> Selected:
    if not trained.checkpoints:
        return Selected(checkpoint=saved_by_run_fn(trained), reason="The model that run_fn saved.")
    return choose(trained.checkpoints, learner_of(run.plan).criterion(run.output("transform", Transformed).value.label))


def _scores(scores: Scores) -> str:
    return "  ".join(f"{name} {'undefined' if value is None else f'{value:#.4g}'}" for name, value in scores.items())
