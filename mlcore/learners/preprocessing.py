"""How raw rows become a learner's examples: mlcore's own tf.Transform graph, or the user's `preprocessing_fn`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mlcore.data.columns.declared import TARGET, columns_of
from mlcore.records.data import SplitName, SplitRule
from mlcore.records.training import Transformed
from mlcore.registry.lineage import source_of
from mlcore.runs.plan import Plan
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint, library_line
from mlcore.storage.outputs import Output

if TYPE_CHECKING:
    import pyarrow as pa

    from mlcore.features.transform.encoders import Encoder

REVISION = 5
"""The transform stage's."""
_SETTINGS = {
    **dict.fromkeys(("task", "label", "positive_label", "label_inputs", "features", "weight", "split"), True),
    **dict.fromkeys(("forecast", "quantiles", "group"), True),
    "train": {"loss"},
    "data": {"window_days", "time_column"},
}


class Preprocessor:
    def key(self, run: Run) -> Any:
        """What the examples depend on, besides what counts for every preprocessor."""
        return None

    def may_keep_analysis(self, plan: Plan) -> bool:
        """Whether a night may go on with the analysis of an earlier one.

        Windows and groups span partitions, nothing tells whether the user's own analysers still fit, and in an
        undated file a correction cannot be told from new rows.
        """
        is_users = plan.model_type == "tfx" or plan.defines("preprocessing_fn")
        return plan.config.data.dated and not (plan.config.spans_partitions or is_users)

    def recipe(self, run: Run) -> str:
        """A digest of the settings that the examples depend on. A plan computes it, perhaps without TensorFlow."""
        config = run.config
        vocabularies = [run.plan.attachments[each.vocabulary] for each in config.features.values() if each.vocabulary]
        settings = config.model_dump(mode="json", include=_SETTINGS)  # type: ignore[arg-type]
        return fingerprint(settings, vocabularies, self.key(run), *run.plan.encoders.values())

    def transform(self, run: Run, folder: Location) -> Transformed:
        from mlcore.data.run_splits import splits_of
        from mlcore.features.transform.analysis_reuse import AnalysisReuse
        from mlcore.features.transform.transforming import transform_splits

        splits = splits_of(run)
        encoder = self.encoder(run, splits.rule)
        if not self.may_keep_analysis(run.plan):
            return transform_splits(encoder, splits, folder)
        sources, libraries = list(map(source_of, run.plan.partitions)), fingerprint(REVISION, library_line())
        reuse = AnalysisReuse(run, sources, self.recipe(run), libraries)
        return transform_splits(encoder, splits, folder, reuse.examples)

    def transform_for_refit(self, run: Run) -> Output[Transformed]:
        """The examples of the training split, together with those that were held out."""
        from mlcore.data.run_splits import splits_of
        from mlcore.features.transform.analysis_reuse import transform_for_refit

        splits, own = splits_of(run), run.output("transform", Transformed)
        return transform_for_refit(self.encoder(run, splits.rule), splits.for_refit(), own)

    def encoder(self, run: Run, rule: SplitRule) -> "Encoder":
        """The user's `preprocessing_fn` takes the place of mlcore's own handling of the features."""
        from mlcore.data.ingest.sample import sample_rows
        from mlcore.data.run_splits import splits_of
        from mlcore.features.transform.encoders import TableEncoder
        from mlcore.features.transform.rare_values import with_min_counts
        from mlcore.features.transform.text_lengths import default_length_texts, with_text_lengths
        from mlcore.features.transform.user_encoder import UserEncoder
        from mlcore.features.transform.windows import WindowEncoder

        plan, config = run.plan, run.config
        users = (
            UserEncoder.of(plan.module, splits_of(run)) if plan.module and plan.defines("preprocessing_fn") else None
        )
        if texts := default_length_texts(config):
            partitions = splits_of(run).partitions
            sample = sample_rows(run.workspace.home, partitions, texts)
            config = with_text_lengths(config, sample, sum(each.rows for each in partitions))
        if config.has_windows:
            return WindowEncoder.of(config, plan.attachments, rule, users)
        encoder = users or TableEncoder.of(with_min_counts(config, splits_of(run)), plan.attachments)
        if plan.encoders and isinstance(encoder, TableEncoder):
            from mlcore.features.pretrained.encoding import embeddings_of

            return replace(encoder, encodings=[*encoder.encodings, *embeddings_of(run, splits_of(run).pieces("train"))])
        return encoder

    def with_label(self, transformed: Output[Transformed], table: "pa.Table") -> "pa.Table":
        """Those of the raw rows for which `preprocessing_fn` derives a label, with it as TARGET."""
        from mlcore.features.transform.graph import load_graph, with_derived_label

        outputs = load_graph((transformed.files / "graph").url).apply(table, transformed.value.inputs)
        table, has_label = with_derived_label(table, outputs[TARGET])
        return table.filter(has_label)

    def rows(self, run: Run, split: SplitName) -> Iterator["pa.Table"]:
        """What training reads, with columns named for people."""
        from mlcore.features.transform.files import place_of, plain_columns, read_examples

        transformed = run.output("transform", Transformed)
        for file in transformed.value.files[split]:
            yield plain_columns(read_examples(place_of(file, transformed.files)), transformed.value)

    def describe(self, run: Run) -> dict[str, Any]:
        """The tables that `mlcore describe` prints under `raw` and `transformed`."""
        tensors = run.output("transform", Transformed).value.tensors
        return {
            "raw": [{**each.model_dump(), "shape": each.shape or []} for each in columns_of(run.config)],
            "transformed": [
                {"name": t.name, "kind": t.kind, "shape": t.shape, "ids": t.size or None, "from": t.features}
                for t in tensors
            ],
        }


class BinningPreprocessor(Preprocessor):
    """Adds the numbers as they came, with their quantile bins. A `preprocessing_fn` is left as it is."""

    def key(self, run: Run) -> Any:
        return "bins"

    def encoder(self, run: Run, rule: SplitRule) -> "Encoder":
        from mlcore.data.columns.number.tensors import Bins
        from mlcore.features.transform.encoders import TableEncoder

        encoder = super().encoder(run, rule)
        numbers = {name: each for name, each in run.config.features.items() if each.type == "number"}
        if not (numbers and isinstance(encoder, TableEncoder)):
            return encoder
        return replace(encoder, encodings=[*encoder.encodings, Bins(numbers, {})])


class StudentPreprocessor(Preprocessor):
    """The teacher's tensors, and the character n-grams of each text."""

    def __init__(self, teacher: Preprocessor) -> None:
        self._teacher = teacher

    def key(self, run: Run) -> Any:
        has_text = any(each.type == "text" for each in run.config.features.values())
        return (self._teacher.key(run), "ngrams") if has_text else self._teacher.key(run)

    def encoder(self, run: Run, rule: SplitRule) -> "Encoder":
        from mlcore.data.columns.text.tensors import Ngrams
        from mlcore.features.transform.encoders import TableEncoder

        encoder = self._teacher.encoder(run, rule)
        texts = {name: each for name, each in run.config.features.items() if each.type == "text"}
        if not (texts and isinstance(encoder, TableEncoder)):
            return encoder
        return replace(encoder, encodings=[*encoder.encodings, Ngrams(texts, {})])
