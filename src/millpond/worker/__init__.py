"""The worker's main process: watches memory, keeps finished data, and owns the executors."""
