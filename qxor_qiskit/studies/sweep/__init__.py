"""What the studies share.

`run` computes cells, here or on a `dask_cluster`, and keeps them in checkpoints. `model_and_data`
prepares what is studied, and `workload` says where its circuits run.
"""
