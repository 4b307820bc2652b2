"""Delta and Iceberg tables. Their own libraries read the logs and commit; `model` is all that the planner sees."""
