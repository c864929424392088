"""The learner of TFX trainer modules: the user's `run_fn` trains and saves, and mlcore does the rest."""

import logging
import pkgutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from mlcore.config import Pipeline
from mlcore.errors import ConfigError
from mlcore.learners.base import Fitted, Init, Learner, Work
from mlcore.learners.preprocessing import Preprocessor
from mlcore.learners.setup import Setup
from mlcore.processes import Interpreter
from mlcore.records.data import SplitName
from mlcore.records.model import ModelSpec
from mlcore.records.training import SAVED_BY_RUN_FN, Checkpoint, Search, Trained, Transformed
from mlcore.records.validation import SCHEMA, Validated
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.outputs import Output
from mlcore.tasks import task_class

if TYPE_CHECKING:
    import pyarrow as pa

    from mlcore.learners.dataset import Dataset
    from mlcore.serving.predictor import Predictor

log = logging.getLogger(__name__)

_HOW_TO_CALL = {"signature", "output", "classes", "logits"}


class ModulePreprocessor(Preprocessor):
    """Makes the TFRecords that a `run_fn` reads."""

    def key(self, run: Run) -> Any:
        config, schema = run.config, (run.output("validate", Validated).files / SCHEMA).read_bytes().decode()
        return schema, config.train.examples, config.train.custom_config, config.model.keras

    def transform(self, run: Run, folder: Location) -> Transformed:
        from mlcore.data.run_splits import splits_of

        setup, validated = Setup(run.config, run.plan.code), run.output("validate", Validated).files / SCHEMA
        user_schema = run.plan.attachments.get(run.config.validation.schema_file or "", "")
        return in_own_interpreter("transform", setup, splits_of(run), validated, user_schema, folder)

    def with_label(self, transformed: Output[Transformed], table: "pa.Table") -> "pa.Table":
        from mlcore.learners.tfx import graph

        outputs = graph.load_module_graph((transformed.files / "graph").url).apply(table)
        table, has_label = graph.with_label(table, outputs, transformed.value.label)
        return table.filter(has_label)

    def rows(self, run: Run, split: SplitName) -> Iterator["pa.Table"]:
        from mlcore.learners.tfx.records import plain_table, read_records

        transformed, schema = run.output("transform", Transformed), _examples_schema(run)
        for file in transformed.value.files[split]:
            for batch in read_records(transformed.files / file.name, schema):
                yield plain_table(batch, schema)

    def describe(self, run: Run) -> dict[str, Any]:
        from mlcore.learners.tfx.schema import RAW_SCHEMA, read_schema, summary

        raw = read_schema(run.output("transform", Transformed).files / RAW_SCHEMA)
        return {"raw": summary(raw), "transformed": summary(_examples_schema(run))}


def _examples_schema(run: Run) -> Any:
    from mlcore.learners.tfx.schema import RAW_SCHEMA, TRANSFORMED_SCHEMA, read_schema

    is_raw = run.config.train.examples == "raw" or not run.plan.defines("preprocessing_fn")
    return read_schema(run.output("transform", Transformed).files / (RAW_SCHEMA if is_raw else TRANSFORMED_SCHEMA))


class RunFnLearner(Learner):
    preprocessor = ModulePreprocessor()
    has_checkpoints = False

    def planned(self, train: "Dataset", init: Init | None) -> Trained:
        config, given = self.setup.config, self.setup.config.train
        settings = {
            "type": "tfx",
            "keras": config.model.keras or 2,
            "train_steps": given.train_steps or given.max_steps,
            "eval_steps": given.eval_steps,
            "train_splits": given.train_splits or ["train"],
            "eval_splits": given.eval_splits or ["eval"],
            "hyperparameters": self.setup.hyperparameters,
        }
        base, reason = None, ""
        if init and init.model.checkpoint.file == SAVED_BY_RUN_FN:
            base, reason = init.version, f"fn_args.base_model is version {init.version}."
        elif init:
            reason = f"Cold start: version {init.version} was not saved by a run_fn."
        return Trained(
            metric="latest", settings=settings, base_model=base, start_reason=reason, stop_reason="run_fn returned."
        )

    def fit(self, train: "Dataset", valid: "Dataset | None", init: Init | None, work: Work) -> Fitted:
        record, folder = self.planned(train, init), work.output or work.checkpoints
        if record.start_reason:
            log.info("train: %s", record.start_reason)
        base = init.model.folder / SAVED_BY_RUN_FN if init and record.base_model else None
        in_own_interpreter("fit", self.setup, train, base, folder)
        return Fitted(self, train, record, saved_by_run_fn(record), folder)

    def restore(self, model: Fitted) -> NoReturn:
        raise ConfigError("A run_fn keeps its own checkpoints, which mlcore cannot export. Name a version.")

    @contextmanager
    def workers(self) -> Iterator[bool]:
        """The module makes its own strategy."""
        from mlcore.learners.network.distribution import place

        yield place()[0] == 0

    def check(self) -> None:
        setup, config = self.setup, self.setup.config
        if config.train.refit:
            raise ConfigError("train.refit: a run_fn decides by itself what it trains on. Remove the setting.")
        if setting := task_class(config.task).needs_own_training(config):
            raise ConfigError(f"`{setting}` needs a model that mlcore trains. Use build_model in place of run_fn.")
        for name, feature in config.features.items():
            if feature.type in ("image", "tags"):
                raise ConfigError(f"features.{name}: a run_fn gets no image and no list. Use build_model in its place.")
        if config.train.examples == "transformed" and "preprocessing_fn" not in setup.defined:
            raise ConfigError(f"train.examples: {config.module_file} has no preprocessing_fn. Add one, or use raw.")
        if config.tune and bool(config.tune.space) == ("tuner_fn" in setup.defined):
            raise ConfigError(
                f"tune: a run_fn needs either tune.space or a tuner_fn in {config.module_file}. Give one."
            )
        for where, names in setup.hyperparameter_names.items():
            for name in names:
                if name.startswith(("model.", "train.")) and setup.module and not setup.module.mentions(name):
                    raise ConfigError(
                        f"{where}: nothing reads {name!r}. With a run_fn it changes no setting, so use the name that "
                        f"{config.module_file} looks up in fn_args.hyperparameters."
                    )
        if config.forecast and (config.forecast.quantiles or config.forecast.holidays):
            raise ConfigError("forecast.quantiles and forecast.holidays need a model that mlcore trains. Remove them.")
        if config.forecast and config.derives_label:
            raise ConfigError("label_inputs: a forecast reads its label's past, so the label has to be a column.")

    def key(self, stage: Literal["train", "export"]) -> Any:
        config = self.setup.config
        # How the model is called belongs to the export, so that correcting it repeats no training.
        if stage == "train":
            return config.model.keras, self.setup.found
        return config.model.model_dump(include=_HOW_TO_CALL), config.threshold

    def parts(self, train: "Dataset") -> list[dict[str, Any]]:
        return [{"built by": f"run_fn in {self.setup.config.module_file}"}]

    def search(self, train: "Dataset", valid: "Dataset", folder: Location) -> Search:
        return in_own_interpreter("search", self.setup, train, valid, folder)

    def export(self, model: Fitted, valid: "Dataset | None", target: Location) -> ModelSpec:
        from mlcore.evaluation.scoring import score
        from mlcore.evaluation.threshold import threshold_for

        config, saved = self.setup.config, model.folder / SAVED_BY_RUN_FN
        splits = {"train": model.train, "eval": valid or model.train}
        loaded = inspected(config, model.train, saved)
        threshold = threshold_for(
            config, model.train.spec.rule, lambda split: score(loaded, splits[split].tables(), config.weight)
        )
        target.copy_whole(saved, "saved_model.pb")
        return loaded.spec.model_copy(update={"threshold": threshold})


def saved_by_run_fn(record: Trained) -> Checkpoint:
    """What stands for the saved model where others have a checkpoint."""
    step = record.settings["train_steps"] or 0
    return Checkpoint(step=step, epoch=0, loss=None, scores={}, file=SAVED_BY_RUN_FN, digest="")


def inspected(config: Pipeline, train: "Dataset", model: Location) -> "Predictor":
    from mlcore.learners.tfx.schema import RAW_SCHEMA, read_schema, value_types
    from mlcore.learners.tfx.signatures import inspect_model
    from mlcore.serving.predictor import load_saved

    sample = next(train.tables(), None)
    if sample is None:
        raise ConfigError("The training split is too short for one window. Lower forecast.input_window, or add days.")
    types = value_types(read_schema(train.folder / RAW_SCHEMA))
    return inspect_model(config, train.spec, types, load_saved(model), sample)


def in_own_interpreter(function: str, setup: Setup, *arguments: Any) -> Any:
    """Call a function of `calls.py`, and raise its error here. A process can have only one Keras."""
    config = setup.config
    with closing(Interpreter({"TF_USE_LEGACY_KERAS": "0" if config.model.keras == 3 else "1"})) as interpreter:
        interpreter.call(_relay, _call_by_name, function, setup, *arguments)
        return interpreter.result(f"The interpreter that ran {config.module_file}")


def _call_by_name(function: str, *arguments: Any) -> Any:
    """So that only the other interpreter imports `calls.py`, and with it a Keras."""
    return pkgutil.resolve_name(f"mlcore.learners.tfx.calls:{function}")(*arguments)


def _relay(line: str) -> None:
    # Keras redraws its progress bar within a line, of which a log needs only the last state.
    if shown := line.rpartition("\r")[2].replace("\b", "").rstrip():
        log.info("%s", shown)
