"""The learner of blends. The trees are fitted first, and each checkpoint of the network is then blended with them.

So a checkpoint is a whole model, which can be scored, selected and exported while the training goes on.
"""

from typing import TYPE_CHECKING, Any

from mlcore.learners.network.learner import NetworkLearner
from mlcore.learners.preprocessing import BinningPreprocessor
from mlcore.learners.training import Folders, Model, Training
from mlcore.learners.trees.learner import (
    blend_of,
    refitted_blend,
    restored_trees,
    tree_candidates,
    tree_names,
    tree_parts,
    tree_settings,
)
from mlcore.records.design import Design
from mlcore.records.training import NETWORK, Checkpoint, Trained, Transformed
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.outputs import Output

if TYPE_CHECKING:
    from mlcore.learners.network.blending import Candidates
    from mlcore.learners.network.distribution import Cluster
    from mlcore.serving.export.writing import Predictor


class AutoLearner(NetworkLearner):
    preprocessor = BinningPreprocessor()

    def more_settings(self, run: Run) -> dict[str, Any]:
        return {"type": "auto", **tree_settings(run, _names(run))}

    def candidates(self, training: Training, folders: Folders, cluster: "Cluster") -> "Candidates | None":
        if training.trial_share is not None:  # A search changes only the network.
            return None
        names = _names(training.run)
        fitted = tree_candidates(training, names, folders.checkpoints) if cluster.is_chief else None
        # The other workers wait here, and then find the chief's trees in the store.
        cluster.any(False)
        return fitted or tree_candidates(training, names, folders.checkpoints)

    def refit(self, training: Training, held_out: Model, folder: Location) -> tuple[Checkpoint, Design | None]:
        from mlcore.learners.network.checkpoints import Checkpoints

        arrays, design = {}, None
        if any(each.weight and each.name == NETWORK for each in held_out.checkpoint.members):
            checkpoint, design = super().refit(training, held_out, folder / NETWORK)
            stored = Checkpoints(folder / NETWORK).load(checkpoint)
            arrays = {name: values for name, values in stored.items() if name.startswith("model_")}
        return refitted_blend(training, held_out, folder, arrays), design

    def restore(self, run: Run, trained: Output[Trained], checkpoint: Checkpoint) -> "Predictor":
        from mlcore.learners.network.checkpoints import Checkpoints

        arrays, members = Checkpoints(run.workspace.checkpoints(trained.key)).load(checkpoint), []
        for each in checkpoint.members:
            if each.weight and each.name == NETWORK:
                members.append((each.weight, super().restore(run, trained, checkpoint)))
            elif each.weight:
                members.append((each.weight, restored_trees(run, each.name, arrays)))
        return blend_of(members)

    def parts(self, run: Run, planned: Trained) -> list[dict[str, Any]]:
        return tree_parts(planned) + super().parts(run, planned)


def _names(run: Run) -> list[str]:
    return tree_names(run.output("transform", Transformed).value.label)
