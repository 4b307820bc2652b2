"""The scheduler and the workers on a Ray cluster.

A session's `link` talks to its `bridge`, a process of its own that is the Ray driver. That reaches the `hub`, the one
actor that holds the cluster's scheduler, whose `fleet` keeps a `node` actor with a worker on each machine.
"""
