"""Each learner by itself, on datasets in a plain folder."""

from dataclasses import replace

import pytest

from mlcore.errors import ConfigError
from mlcore.learners.base import Init, Work
from mlcore.learners.blend.learner import BlendLearner
from mlcore.learners.checkpoints import Checkpoints
from mlcore.learners.network.learner import NetworkLearner
from mlcore.learners.student.learner import teacher_of
from mlcore.learners.trees import fitting
from mlcore.learners.trees.learner import BoosterLearner
from mlcore.storage import locate
from tests.learners.datasets import dataset, learner, rmse, setup


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    return [
        dataset(folder, name, rows, seed) for seed, (name, rows) in enumerate({"a": 600, "b": 200, "c": 300}.items())
    ]


@pytest.fixture(scope="module")
def blend(splits, tmp_path_factory):
    return learner().fit(*splits[:2], None, Work(locate(tmp_path_factory.mktemp("blend"))))


@pytest.fixture
def work(tmp_path):
    return Work(locate(tmp_path))


@pytest.mark.parametrize("kind", ["network", "trees"])
def test_a_fit_returns_a_predictor_that_has_learned(kind, splits, work):
    model = learner(model={"type": kind}).fit(*splits[:2], None, work)
    assert rmse(model, splits[2]) < 0.35
    assert rmse(model, splits[1]) == pytest.approx(model.checkpoint.scores["rmse"], rel=1e-4)


def test_the_default_is_a_blend_that_scores_as_it_predicts(blend, splits):
    members = blend.checkpoint.members
    assert [each.name for each in members] == ["trees", "extra_trees", "network"]
    assert sum(each.weight for each in members) == pytest.approx(1)
    assert rmse(blend, splits[1]) == pytest.approx(blend.checkpoint.scores["rmse"], rel=1e-4)
    assert blend.checkpoint.scores["rmse"] < min(each.scores["rmse"] for each in members)


def test_a_killed_fit_resumes_to_the_same_checkpoints_without_new_trees(blend, splits, work, monkeypatch):
    commit = Checkpoints.commit

    def dies_later(self, arrays, step, **fields):
        if "members" in fields and step == blend.record.checkpoints[2].step:
            raise KeyboardInterrupt
        return commit(self, arrays, step, **fields)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "commit", dies_later)
        learner().fit(*splits[:2], None, work)
    before = Checkpoints(work.checkpoints).listed()
    monkeypatch.setattr(fitting, "boosted", lambda *_: pytest.fail("The trees were fitted again."))
    resumed = learner().fit(*splits[:2], None, work).record.checkpoints
    assert (len(before), resumed[:2]) == (2, before)
    assert [each.digest for each in resumed] == [each.digest for each in blend.record.checkpoints]


def test_a_refit_keeps_the_weights_and_gives_the_trees_more_rounds(blend, splits, work):
    train, valid, test = splits
    refitted = learner().fit(train.with_files([*train.files, *valid.files]), None, Init(blend), work)
    assert refitted.checkpoint.members == blend.checkpoint.members
    trees = next(f"{each.name}.units" for each in blend.checkpoint.members if each.weight)
    assert len(refitted.arrays[trees]) > len(blend.arrays[trees])
    assert rmse(refitted, valid) < rmse(blend, valid)
    assert rmse(refitted, test) < 1.1 * rmse(blend, test)


def test_a_warm_start_continues_the_network_and_fits_new_trees(blend, splits, work):
    warm = learner().fit(*splits[:2], Init(blend, version=7), work).record
    assert (warm.base_model, warm.start_reason) == (7, "Warm start from version 7.")
    first, cold = (each.checkpoints[0].members for each in (warm, blend.record))
    assert first[-1].scores["loss"] < cold[-1].scores["loss"]
    assert first[0].scores == cold[0].scores


def test_on_a_large_table_a_warm_start_leaves_out_the_trees_that_had_no_weight(blend, splits, work, monkeypatch):
    monkeypatch.setattr("mlcore.learners.base.LARGE_TABLE_ROWS", 0)
    weights = zip(blend.checkpoint.members, (1, 0, 0), strict=True)
    members = [each.model_copy(update={"weight": weight}) for each, weight in weights]
    base = replace(blend, checkpoint=blend.checkpoint.model_copy(update={"members": members}))
    warm = learner().fit(*splits[:2], Init(base, version=7), work)
    assert [each.name for each in warm.checkpoint.members] == ["trees", "network"]
    assert rmse(warm, splits[1]) == pytest.approx(warm.checkpoint.scores["rmse"], rel=1e-4)


def test_a_large_forest_goes_on_in_its_own_units_when_the_labels_scale_has_moved(splits, tmp_path, monkeypatch):
    monkeypatch.setattr("mlcore.learners.base.LARGE_TABLE_ROWS", 0)
    train, valid, test = splits
    trees = BoosterLearner(setup())
    first = trees.fit(train, valid, None, Work(locate(tmp_path / "first")))
    label = train.label.model_copy(update={"mean": [3.0], "scale": [2.0]})
    more = replace(train, spec=train.spec.model_copy(update={"label": label}), files=[*train.files, *valid.files])
    second = trees.fit(more, None, Init(first), Work(locate(tmp_path / "second")))
    before, after = first.arrays["leaves"], second.arrays["leaves"]
    assert len(before) < len(after) < 1.4 * len(before)
    assert (after[: len(before)] == before).all()
    assert rmse(second, valid) < rmse(first, valid)
    assert rmse(second, test) < 1.05 * rmse(first, test)


def test_any_learners_can_be_blended(splits, work):
    wide, narrow = (NetworkLearner(setup(model={"type": "network", "hidden_units": [n]})) for n in (32, 4))
    members = {"wide": wide, "boosted": BoosterLearner(setup()), "narrow": narrow}
    model = BlendLearner(setup(), lambda _: members).fit(*splits[:2], None, work)
    assert model.checkpoint.members[0].weight
    assert rmse(model, splits[1]) == pytest.approx(model.checkpoint.scores["rmse"], rel=1e-4)


def test_a_student_learns_from_a_teacher_that_starts_warm(blend, splits, work):
    student = learner(model={"student": True}).fit(*splits[:2], Init(blend, version=7), work)
    teacher = teacher_of(student)
    assert student.record.base_model == teacher.record.base_model == 7
    assert rmse(teacher, splits[2]) < 0.25
    assert rmse(student, splits[2]) < 0.35


def test_a_search_scores_the_blend_and_fits_its_trees_once(blend, splits, tmp_path, monkeypatch):
    boosted, boost = [], fitting.boosted
    monkeypatch.setattr(fitting, "boosted", lambda *given: boosted.append(given) or boost(*given))
    found = learner(tune={"space": {"train.learning_rate": [1e-9, 0.02]}}).search(*splits[:2], locate(tmp_path))
    scores = {each.values["train.learning_rate"]: each.score for each in found.trials}
    assert scores[0.02] == found.score == pytest.approx(blend.checkpoint.scores["rmse"])
    assert scores[1e-9] < 0.35, "the trees carry a network that has learned nothing"
    assert len(boosted) == 2


def test_trees_refuse_a_search():
    with pytest.raises(ConfigError, match="a search tunes a network"):
        learner(model={"type": "trees"}, tune={}).check()
