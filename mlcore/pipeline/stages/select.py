"""The select stage: picks the checkpoint to export."""

import logging

from mlcore.learners.network.selection import Scores, choose
from mlcore.learners.training import criterion_of
from mlcore.records.training import SAVED_BY_RUN_FN, Checkpoint, Selected, Trained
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
    if trained.checkpoints:
        return choose(trained.checkpoints, criterion_of(run))
    step = trained.settings["train_steps"] or 0
    saved = Checkpoint(step=step, epoch=0, loss=None, scores={}, file=SAVED_BY_RUN_FN, digest="")
    return Selected(checkpoint=saved, reason="The model that run_fn saved.")


def _scores(scores: Scores) -> str:
    return "  ".join(f"{name} {'undefined' if value is None else f'{value:#.4g}'}" for name, value in scores.items())
