"""Infers the window's TFDV schema, and checks a partition against the user's."""

from typing import Any

from mlcore.data.columns import values_of
from mlcore.data.columns.declared import Column
from mlcore.data.ingest.profiles import Profile, pooled_values
from mlcore.data.ingest.stored import STATISTICS, StoredPartition
from mlcore.environment import heavy_imports
from mlcore.errors import ConfigError
from mlcore.records.validation import Anomaly

with heavy_imports():
    import tensorflow_data_validation as tfdv
    from google.protobuf import text_format
    from tensorflow_metadata.proto.v0 import anomalies_pb2, schema_pb2, statistics_pb2

_Stats = statistics_pb2.FeatureNameStatistics
_LARGEST_DOMAIN = 100


def parse_schema(text: str, origin: str) -> Any:
    try:
        return text_format.Parse(text, schema_pb2.Schema())
    except text_format.ParseError as error:
        raise ConfigError(
            f"{origin} is not a TFDV schema in text form: {error}. Correct it, or write a new one with `mlcore schema`."
        ) from None


def schema_text(columns: list[Column], profiles: list[Profile], given: Any = None) -> str:
    """The window's schema: what the user's says of each column, and what TFDV infers for the rest."""
    statistics = statistics_pb2.DatasetFeatureStatisticsList()
    dataset = statistics.datasets.add(num_examples=sum(profile.rows for profile in profiles))
    schema = schema_pb2.Schema() if given is None else _restricted(given, columns)
    described = {feature.name for feature in schema.feature}
    for column in columns:
        if column.name not in described:
            dataset.features.append(_window_statistics(column, profiles))
    inferred = tfdv.infer_schema(statistics, max_string_domain_size=_LARGEST_DOMAIN)
    domains = {domain.name for domain in schema.string_domain}
    schema.feature.extend(inferred.feature)
    schema.string_domain.extend(domain for domain in inferred.string_domain if domain.name not in domains)
    return str(text_format.MessageToString(schema, as_utf8=True))


def unread_features(schema: Any, columns: list[Column]) -> list[str]:
    read = {column.name for column in columns}
    return [feature.name for feature in schema.feature if feature.name not in read]


def check_schema(
    schema: Any, columns: list[Column], partition: StoredPartition, previous: StoredPartition | None
) -> tuple[list[Anomaly], list[str]]:
    """Anomalies, and notes for those that the schema rates as warnings. `previous` serves its drift comparators."""
    schema = _restricted(schema, columns)
    typed = _typed_as(schema, partition)
    found = tfdv.validate_statistics(typed, schema, previous_statistics=previous and _typed_as(schema, previous))
    anomalies, notes = [], []
    for name, info in [(None, found.dataset_anomaly_info), *sorted(found.anomaly_info.items())]:
        name = info.path.step[0] if info.path.step else name
        subject = f"{name!r} does not" if name else "The rows do not"
        message = f"{subject} match the schema: {info.description.strip().rstrip('.')}."
        if info.severity == anomalies_pb2.AnomalyInfo.WARNING:
            notes.append(message)
        elif info.reason:
            anomalies.append(
                Anomaly(check="schema", column=name, message=message, values=_outside_domain(schema, name, typed))
            )
    return anomalies, notes


def _outside_domain(schema: Any, name: str | None, statistics: Any) -> list[str]:
    """Values that the column's string domain lacks, if it has one."""
    try:
        path = tfdv.FeaturePath([name or ""])
        allowed = set(tfdv.get_domain(schema, path).value)
        listed = tfdv.get_feature_stats(statistics.datasets[0], path).string_stats.rank_histogram.buckets
    except (ValueError, AttributeError):  # It has no domain, or one of numbers.
        return []
    return [bucket.label for bucket in listed if bucket.label not in allowed][:20] if allowed else []


def _restricted(schema: Any, columns: list[Column]) -> Any:
    """Without the features that the pipeline does not read, since those never block it."""
    read = {column.name for column in columns}
    restricted = schema_pb2.Schema()
    restricted.CopyFrom(schema)
    del restricted.feature[:]
    restricted.feature.extend(feature for feature in schema.feature if feature.name in read)
    return restricted


def _typed_as(schema: Any, partition: StoredPartition) -> Any:
    """Statistics of the schema's features only. mlcore holds no column as integers, so INT goes by the values."""
    described = {feature.name: feature for feature in schema.feature}
    statistics = statistics_pb2.DatasetFeatureStatisticsList.FromString((partition.files / STATISTICS).read_bytes())
    features = statistics.datasets[0].features
    for index in reversed(range(len(features))):
        stats, name = features[index], features[index].path.step[0]
        if name not in described:
            del features[index]
        elif described[name].type == schema_pb2.INT and partition.reading.profile.columns[name].whole:
            stats.type = _Stats.INT
            if described[name].HasField("bool_domain") and stats.HasField("string_stats"):
                # TFDV checks an int_domain against a category's values, but a bool_domain only against a range.
                values = [int(bucket.label) for bucket in stats.string_stats.rank_histogram.buckets] or [0]
                common = statistics_pb2.NumericStatistics(common_stats=stats.string_stats.common_stats)
                stats.num_stats.CopyFrom(common)
                stats.num_stats.min, stats.num_stats.max = min(values), max(values)
    return statistics


def _window_statistics(column: Column, profiles: list[Profile]) -> Any:
    """As much of one column's statistics over all partitions as TFDV's inference reads."""
    days = [profile.columns[column.name] for profile in profiles]
    present = sum(day.present for day in days)
    width = column.shape[0] if column.shape else 1
    # Any number of tags may come, which TFDV infers from two different ones.
    most = 2 if column.type == "tags" else width
    feature = _Stats(type=_Stats.FLOAT if values_of(column.type).measure == "value" else _Stats.STRING)
    feature.path.step.append(column.name)
    if present and all(day.whole for day in days):
        feature.type = _Stats.INT
    stats = feature.string_stats if feature.type == _Stats.STRING else feature.num_stats
    stats.common_stats.MergeFrom(
        statistics_pb2.CommonStatistics(
            num_non_missing=present,
            num_missing=sum(profile.rows for profile in profiles) - present,
            min_num_values=width if present else 0,
            max_num_values=most if present else 0,
            tot_num_values=width * present,
        )
    )
    if feature.type == _Stats.STRING:
        values = pooled_values(days)
        stats.unique = len(values)
        # One more than the largest domain tells TFDV that there are too many.
        for value, count in values.most_common(_LARGEST_DOMAIN + 1):
            stats.rank_histogram.buckets.add(label=value, sample_count=count)
    else:
        # Without its range, TFDV would take any INT for a boolean.
        ends = [end for day in days for end in day.quantiles or map(float, day.values)]
        stats.min, stats.max = min(ends, default=0), max(ends, default=0)
    return feature
