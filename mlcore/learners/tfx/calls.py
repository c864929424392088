"""Calls a trainer module's `preprocessing_fn`, `run_fn` and `tuner_fn`, in the interpreter that `learner.py` starts."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlcore.config import Pipeline
from mlcore.data.ingest.splits import Splits
from mlcore.environment import heavy_imports
from mlcore.errors import UserCodeError
from mlcore.evaluation.metric_names import default_metric
from mlcore.evaluation.metrics import compute_metrics
from mlcore.evaluation.scoring import score
from mlcore.learners.dataset import Dataset
from mlcore.learners.network.distribution import divide_cpu, place
from mlcore.learners.setup import Setup
from mlcore.learners.tfx import schema
from mlcore.learners.tfx.components import FnArgs
from mlcore.learners.tfx.learner import inspected
from mlcore.learners.tfx.module import TrainerModule
from mlcore.records.data import SplitName
from mlcore.records.training import SAVED_BY_RUN_FN, Search, Transformed
from mlcore.runs.usercode import blame
from mlcore.storage import Location, locate


def transform(setup: Setup, splits: Splits, validated: Location, user_schema: str, folder: Location) -> Transformed:
    from mlcore.learners.tfx.transforming import transform_module

    module = _module(setup)
    # Even without a preprocessing_fn, so that a module that cannot be imported fails before the work.
    module.load()
    declared = [feature.name for feature in schema.parse_schema(user_schema).feature]
    return transform_module(module, schema.read_schema(validated), declared, splits, folder)


def search(setup: Setup, train: Dataset, valid: Dataset, trials: Location) -> Search:
    config, module = setup.config, _module(setup)
    assert config.tune
    with _fn_args_of(module, train, base=None) as arguments:
        if "tuner_fn" in setup.defined:
            return run_tuner(module, arguments, trials)
        # KerasTuner settles on a Keras when it is imported.
        module.load()
        from mlcore.learners.tuning import search as searching

        def score_trial(proposal: searching.Proposal) -> float | None:
            steps = arguments.train_steps and proposal.steps(arguments.train_steps)
            with _trained_model(module, replace(arguments, train_steps=steps), proposal.values, logs=None) as saved:
                _require_saved(module, saved)
                scored = score(inspected(config, train, locate(saved)), valid.tables(), config.weight, setup.metrics)
            return compute_metrics(scored).get(proposal.metric)

        return searching.search(
            config, default_metric(train.label), searching.Space(config.tune.space), score_trial, trials
        )


def fit(setup: Setup, train: Dataset, base: Location | None, folder: Location) -> None:
    worker, workers = place()
    if workers == 1:
        divide_cpu(setup.config.train.workers)
    module = _module(setup)
    with (
        _fn_args_of(module, train, base) as arguments,
        (folder / "logs").staged() as logs,
        _trained_model(module, arguments, setup.found, logs) as saved,
    ):
        if worker == 0:
            _require_saved(module, saved)
            (folder / SAVED_BY_RUN_FN).copy_whole(locate(saved), "saved_model.pb")


def _module(setup: Setup) -> TrainerModule:
    assert setup.module
    return TrainerModule(setup.module, setup.config)


@contextmanager
def _fn_args_of(module: TrainerModule, examples: Dataset, base: Location | None) -> Iterator[FnArgs]:
    """All that is read is fetched, and linked into one temporary folder with a pattern for each split."""
    train, data = module.config.train, examples.spec
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mlcore-")))

        def linked(stored: Location, relative: str) -> str:
            (work / relative).parent.mkdir(exist_ok=True)
            if not (work / relative).exists():
                (work / relative).symlink_to(stack.enter_context(stored.fetched()))
            return str(work / relative)

        def patterns(splits: Sequence[SplitName]) -> list[str]:
            for split in splits:
                for file in data.files[split]:
                    linked(examples.folder / file.name, f"Split-{split}/{file.name}")
            return [f"{work}/Split-{split}/*" for split in dict.fromkeys(splits) if data.files[split]]

        graph = linked(examples.folder / "graph", "graph")
        graph_path = graph if "preprocessing_fn" in module.code.names() else None
        yield FnArgs(
            train_files=patterns(train.train_splits or ["train"]),
            eval_files=patterns(train.eval_splits or ["eval"]),
            train_steps=train.train_steps or train.max_steps,
            eval_steps=train.eval_steps,
            schema_path=str(work / schema.RAW_SCHEMA),
            schema_file=str(work / schema.RAW_SCHEMA),
            transform_graph_path=graph_path,
            transform_output=graph_path,
            working_dir=tempfile.mkdtemp(dir=work),
            base_model=linked(base, "base_model") if base else None,
            custom_config=train.custom_config,
        )


@contextmanager
def _trained_model(
    module: TrainerModule, arguments: FnArgs, found: Mapping[str, Any], logs: Path | None
) -> Iterator[Path]:
    """Run `run_fn`, and yield the temporary folder that it was told to save its model in."""
    values = {**module.config.train.hyperparameters, **found}
    module.load()
    _seed(module.config)
    with tempfile.TemporaryDirectory(prefix="mlcore-") as folder:
        model = Path(folder, "Format-Serving")
        for_run_fn = replace(
            arguments,
            serving_model_dir=str(model),
            eval_model_dir=str(Path(folder, "Format-TFMA")),
            model_run_dir=str(logs or tempfile.mkdtemp(dir=folder)),
            # KerasTuner gives a name's value from here, whether the module asks with `get` or declares it again.
            hyperparameters={"space": [], "values": values} if values else None,
        )
        module.call("run_fn", for_run_fn)
        yield model


def _require_saved(module: TrainerModule, model: Path) -> None:
    if not (model / "saved_model.pb").is_file():
        raise UserCodeError(
            f"run_fn in {module.code.reference} left no SavedModel in fn_args.serving_model_dir. "
            'End it with model.save(fn_args.serving_model_dir, save_format="tf", signatures=...).'
        )


def run_tuner(module: TrainerModule, arguments: FnArgs, folder: Location) -> Search:
    """Run the tuner that `tuner_fn` returns, keeping each trial in the store as it ends."""
    module.load()
    _seed(module.config)
    # Not before the module has been loaded: KerasTuner settles on a Keras when it is imported.
    from mlcore.learners.tuning.trials import TrialLog

    result = module.call("tuner_fn", arguments)
    where = f"tuner_fn in {module.code.reference}"
    if not hasattr(result, "tuner") or not hasattr(result.tuner, "oracle"):
        raise UserCodeError(f"{where} returned {result!r:.80}. Return TunerFnResult(tuner=..., fit_kwargs=...).")
    tuner, end_trial = result.tuner, result.tuner.on_trial_end
    continues_trials = hasattr(tuner.oracle, "hyperband_iterations")
    trials = TrialLog(folder, tuner.oracle, trial_folder=tuner.get_trial_dir if continues_trials else None)

    def on_trial_end(trial: Any) -> None:
        end_trial(trial)
        trials.record(trial.trial_id)

    tuner.on_trial_end = on_trial_end
    trials.restore()
    with blame(f"The search of {where}"):
        tuner.search(**result.fit_kwargs)
    return trials.outcome()


def _seed(config: Pipeline) -> None:
    with heavy_imports():
        import keras

    keras.utils.set_random_seed(config.train.seed)
