"""RecTools' SASRec on a log of events, for so many minutes. It writes each user's best 10 new items."""

import json
import sys
import time

import pandas as pd
import torch
from pytorch_lightning import Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel

job = json.loads(sys.argv[1])
torch.set_num_threads(job["threads"])
seed_everything(0)
log = pd.read_csv(job["events"], sep="\t", header=0, names=[Columns.User, Columns.Item, Columns.Datetime])
log[Columns.Weight], log[Columns.Datetime] = 1.0, pd.to_datetime(log[Columns.Datetime])
events = Dataset.construct(log)
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
trainer = Trainer(max_epochs=1000, max_time={"minutes": job["minutes"]}, **quiet)
# Short sessions and a high rate give it the most epochs and progress in a given time.
settings = {"n_factors": 64, "n_blocks": 2, "n_heads": 2, "session_max_len": 10, "dropout_rate": 0.4, "lr": 0.003}
model, start = SASRecModel(**settings, loss="softmax", get_trainer_func=lambda: trainer), time.perf_counter()
model.fit(events)
report = {"seconds": time.perf_counter() - start, "epochs": model.fit_trainer.current_epoch}
found = model.recommend(log[Columns.User].unique(), events, k=10, filter_viewed=True)
found[[Columns.User, Columns.Item]].to_csv(job["listed"], sep="\t", header=False, index=False)
print(json.dumps(report))
