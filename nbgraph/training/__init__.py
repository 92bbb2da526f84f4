"""The training loop that every method shares, and what surrounds it. Its modules use these terms:

- table: a matrix of parameters with a row for each node. Parameters that belong to no node are called shared.
- partition: some of every table's rows, numbered from 1, which can be swapped between disk, memory and GPU.
  The resident rows are never swapped. "Part" means either: part 0 is the resident rows.
- slot: room for one partition in memory or on a GPU.
- bucket: the training samples whose sources are in one partition and whose targets are in another, or the same.
- stage: some buckets that are trained while their partitions are loaded.
- sweep: one pass over all the buckets. An epoch is one or more sweeps, which divide its samples among them.
- work item: the unit of work within a stage. Training can be paused and resumed between any two.
- trainer: a device, or a Dask worker, that trains one stage at a time. Its threads are its workers.
"""
