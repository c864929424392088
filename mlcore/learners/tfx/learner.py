"""The learner of TFX trainer modules: the user's `run_fn` trains and saves, and mlcore does the rest."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from mlcore.errors import ConfigError
from mlcore.learners.base import Learner
from mlcore.learners.preprocessing import Preprocessor
from mlcore.learners.tfx.process import in_own_interpreter
from mlcore.learners.training import Folders, Training
from mlcore.records.data import SplitName
from mlcore.records.model import ModelSpec
from mlcore.records.training import SAVED_BY_RUN_FN, Checkpoint, Search, Trained, Transformed
from mlcore.records.validation import SCHEMA, Validated
from mlcore.runs.plan import Plan
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.outputs import Output

if TYPE_CHECKING:
    import pyarrow as pa

    from mlcore.serving.export.user_model import UserModel

_HOW_TO_CALL = {"signature", "output", "classes", "logits"}


class ModulePreprocessor(Preprocessor):
    def key(self, run: Run) -> Any:
        config, schema = run.config, (run.output("validate", Validated).files / SCHEMA).read_bytes().decode()
        return schema, config.train.examples, config.train.custom_config, config.model.keras

    def transform(self, run: Run, folder: Location) -> Transformed:
        return Transformed.model_validate(in_own_interpreter(run, "transform", folder))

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


class RunFnLearner(Learner):
    preprocessor = ModulePreprocessor()
    has_checkpoints = False

    def planned(self, training: Training) -> Trained:
        config, train = training.run.config, training.run.config.train
        settings = {
            "type": "tfx",
            "keras": config.model.keras or 2,
            "train_steps": train.train_steps or train.max_steps,
            "eval_steps": train.eval_steps,
            "train_splits": train.train_splits or ["train"],
            "eval_splits": train.eval_splits or ["eval"],
            "hyperparameters": {**train.hyperparameters, **training.hyperparameters},
        }
        return Trained(checkpoints=[], metric="latest", settings=settings, trained_rows=[])

    def fit(self, training: Training, folders: Folders) -> Trained | None:
        assert folders.output, "`search` runs the trials of a run_fn"
        trained = in_own_interpreter(training.run, "train", folders.output)
        return None if trained is None else Trained.model_validate(trained)

    def restore(self, run: Run, trained: Output[Trained], checkpoint: Checkpoint) -> NoReturn:
        raise ConfigError("A run_fn keeps its own checkpoints, which mlcore cannot export. Name a version.")

    def check(self, plan: Plan) -> None:
        config = plan.config
        for name, feature in config.features.items():
            if feature.type in ("image", "tags"):
                raise ConfigError(f"features.{name}: a run_fn gets no image and no list. Use build_model in its place.")
        if config.train.examples == "transformed" and not plan.defines("preprocessing_fn"):
            raise ConfigError(f"train.examples: {config.module_file} has no preprocessing_fn. Add one, or use raw.")
        if config.tune and bool(config.tune.space) == plan.defines("tuner_fn"):
            raise ConfigError(
                f"tune: a run_fn needs either tune.space or a tuner_fn in {config.module_file}. Give one."
            )
        for where, names in plan.hyperparameter_names.items():
            for name in names:
                if name.startswith(("model.", "train.")) and plan.module and not plan.module.mentions(name):
                    raise ConfigError(
                        f"{where}: nothing reads {name!r}. With a run_fn it changes no setting, so use the name that "
                        f"{config.module_file} looks up in fn_args.hyperparameters."
                    )
        if config.forecast and (config.forecast.quantiles or config.forecast.holidays):
            raise ConfigError("forecast.quantiles and forecast.holidays need a model that mlcore trains. Remove them.")
        if config.forecast and config.derives_label:
            raise ConfigError("label_inputs: a forecast reads its label's past, so the label has to be a column.")

    def key(self, run: Run, stage: Literal["train", "export"]) -> Any:
        config = run.config
        # How the model is called belongs to the export, so that correcting it repeats no training.
        if stage == "train":
            return config.model.keras
        return config.model.model_dump(include=_HOW_TO_CALL), config.threshold

    def parts(self, run: Run, planned: Trained) -> list[dict[str, Any]]:
        return [{"built by": f"run_fn in {run.config.module_file}"}]

    def search(self, run: Run, trials: Location) -> Search:
        return Search.model_validate(in_own_interpreter(run, "search", trials))

    def write_model(self, run: Run, trained: Output[Trained], checkpoint: Checkpoint, target: Location) -> ModelSpec:
        from mlcore.evaluation.scoring import score
        from mlcore.evaluation.threshold import threshold_for
        from mlcore.learners.labelled import labelled

        model = inspected(run, trained.files / SAVED_BY_RUN_FN)
        rule = run.output("transform", Transformed).value.rule
        threshold = threshold_for(run.config, rule, lambda split: score(model, labelled(run, split), run.config.weight))
        target.copy_whole(trained.files / SAVED_BY_RUN_FN, "saved_model.pb")
        return model.spec.model_copy(update={"threshold": threshold})


def inspected(run: Run, model: Location) -> "UserModel":
    from mlcore.learners.labelled import labelled
    from mlcore.learners.tfx.schema import RAW_SCHEMA, read_schema, value_types
    from mlcore.learners.tfx.signatures import inspect_model
    from mlcore.serving.export.client import load_saved

    transformed = run.output("transform", Transformed)
    sample = next(labelled(run, "train"), None)
    if sample is None:
        raise ConfigError("The training split is too short for one window. Lower forecast.input_window, or add days.")
    types = value_types(read_schema(transformed.files / RAW_SCHEMA))
    return inspect_model(run.config, transformed.value, types, load_saved(model), sample)


def _examples_schema(run: Run) -> Any:
    from mlcore.learners.tfx.schema import RAW_SCHEMA, TRANSFORMED_SCHEMA, read_schema

    is_raw = run.config.train.examples == "raw" or not run.plan.defines("preprocessing_fn")
    return read_schema(run.output("transform", Transformed).files / (RAW_SCHEMA if is_raw else TRANSFORMED_SCHEMA))
