"""A run's model as the registry would record it, and the verdict that it rests on."""

import datetime as dt
from collections.abc import Iterator

from mlcore.data.events.needs import log_of
from mlcore.data.sources.partitions import find_partitions
from mlcore.errors import MlcoreError
from mlcore.records.data import Partition
from mlcore.records.evaluation import Evaluation
from mlcore.records.registry import HeldOut, Judgement, Version
from mlcore.records.training import Exported, Refitted, Trained, Transformed
from mlcore.records.validation import Validated
from mlcore.registry.lineage import source_of, sources_of, store_sources
from mlcore.registry.promotion import reason_not_to_serve
from mlcore.registry.state import State
from mlcore.runs.plan import Plan, changed_settings, same_code
from mlcore.runs.run import Run
from mlcore.storage.outputs import Output

JUDGEMENT = "judgement.json"
_SET_ASIDE = "The refitted model was set aside for the held-out one."
_JUDGING_SETTINGS = {"gate", "validate"}
_MOST_REREADS = 2
"""Files that are written to all the time would otherwise keep every model from going live."""


def served_output(run: Run) -> Output[Exported] | Output[Refitted]:
    """The one whose `model/` the run's version serves: the refit's, if there is a sound one."""
    refit = run.find("refit", Refitted)
    return refit if refit and not refit.value.fault else run.output("export", Exported)


def candidate(run: Run, state: State, evaluation: Output[Evaluation]) -> Version:
    home, date, verdict = run.workspace.home, run.plan.date, evaluation.value
    exported = run.output("export", Exported)
    base_model = run.output("train", Trained).value.base_model
    refit, served = run.find("refit", Refitted), served_output(run)
    is_refitted, fault = served.key != exported.key, refit and refit.value.fault
    held_out = HeldOut(model=home.relative(exported.files / "model"), trained_rows=exported.value.trained_rows)
    aliases = [exported.value.identity] if is_refitted else exported.value.aliases
    known = state.version_of(date, exported.key)
    used = {(partition.date, partition.role) for partition in run.output("validate", Validated).value.partitions}
    transformed = run.output("transform", Transformed).value
    # Only a day of rows can be left out. A file with every day and the logs of events are always used.
    partitions = [
        each for each in run.plan.partitions if (each.date, each.role) in used or not each.date or log_of(each.role)
    ]
    sources = store_sources(
        run.workspace,
        partitions,
        state.versions[base_model] if base_model else None,
        transformed.choice.analysis.sources if transformed.choice else [],
    )
    stages = {name: done.key for name, done in run.stages().items() if name not in ("plan", "publish")}
    return Version(
        number=known.number if known else state.next_number(date),
        date=date,
        created=known.created if known and known.number not in state.removed else dt.datetime.now(dt.UTC),
        run=home.relative(run.folder),
        outputs={**stages, "evaluate": evaluation.key, "sources": sources},
        model=home.relative(served.files / "model"),
        identity=served.value.identity,
        aliases=[*aliases, *_withdrawn_twins(run, state, partitions, base_model)],
        passed=verdict.passed,
        reason=f"{verdict.reason} {_SET_ASIDE} {fault}" if fault else verdict.reason,
        gate_skipped=verdict.gate_skipped,
        forced=verdict.gate_skipped and any(check.outcome == "failed" for check in verdict.checks),
        metric=verdict.metric,
        metrics=verdict.metrics,
        baseline=verdict.baseline,
        best=verdict.best,
        base_model=base_model,
        split=transformed.rule,
        trained_rows=served.value.trained_rows,
        held_out=held_out if is_refitted else None,
    )


def _withdrawn_twins(run: Run, state: State, partitions: list[Partition], base_model: int | None) -> Iterator[str]:
    """The identities of withdrawn versions that were made of the same data, settings and code.

    Another release of mlcore or TensorFlow makes other weights of these, which must not undo a rollback.
    """
    for version in (state.versions[number] for number in sorted(state.withdrawn - state.removed)):
        if version.base_model != base_model or (run.config.has_days and version.date != run.plan.date):
            continue
        read = [each for each in sources_of(run.workspace, version) or [] if not each.inherited]
        if read != list(map(source_of, partitions)):
            continue
        then = Plan.read_if_present(run.workspace.home / version.run / "plan.json")
        same_files = then and same_code(then, run.plan) and then.encoders == run.plan.encoders
        if then and same_files and set(changed_settings(then, run.plan)) <= _JUDGING_SETTINGS:
            yield version.identity


def reason_run_cannot_serve(run: Run, state: State, version: Version) -> str | None:
    withheld = run.withheld()
    return reason_not_to_serve(state, version, run.plan.promote, withheld.reason if withheld else None)


def last_judgement(run: Run) -> Judgement:
    return Judgement.read_if_present(run.folder / JUDGEMENT) or Judgement(
        evaluation=run.output("evaluate", Evaluation).key,
        baseline=run.plan.baseline,
        sources=[source_of(partition) for partition in run.plan.partitions],
    )


def current_verdict(run: Run) -> Output[Evaluation]:
    found = run.workspace.outputs("evaluate", Evaluation).find(last_judgement(run).evaluation)
    if found is None:
        raise MlcoreError(f"The verdict of {run.folder} is gone. Run the plan stage again.")
    return found


def reason_to_rejudge(run: Run, state: State, *, refresh: bool = False) -> str | None:
    """Why the model has to be judged again. None if its verdict is current, or if it could not go live anyway."""
    if reason_run_cannot_serve(run, state, candidate(run, state, run.output("evaluate", Evaluation))):
        return None
    last = last_judgement(run)
    if last.baseline != state.live:
        return f"Version {state.live} has become live since the model was judged."
    if last.rereads < _MOST_REREADS:
        partitions, _ = find_partitions(run.config, run.plan.date, refresh=refresh)
        if list(map(source_of, partitions)) != last.sources:
            return "The input files have changed since the model was judged."
    return None
