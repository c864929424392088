"""AutoGluon's default preset, for benchmarks/tables.py: `python autogluon_peer.py FOLDER TASK LABEL`.

AutoGluon cannot be installed beside mlcore, so this runs in its own environment. The folder has the splits.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

if __name__ == "__main__":
    folder, task, label = Path(sys.argv[1]), *sys.argv[2:]
    train, valid, test = (pd.read_csv(folder / f"{split}.csv") for split in ("train", "eval", "test"))
    metric = {"regression": "rmse", "binary": "roc_auc", "multiclass": "log_loss"}[task]
    model = TabularPredictor(label, task, metric, path=str(folder / "models"), verbosity=0)
    model.fit(train, valid, num_cpus=1)
    predicted = model.predict(test) if task == "regression" else model.predict_proba(test).sort_index(axis=1)
    np.save(folder / "predicted.npy", predicted.to_numpy())
