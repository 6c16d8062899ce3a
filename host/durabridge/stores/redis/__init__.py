"""The Redis store: one server, Sentinel or Cluster, shared by any number of machines.

Only `url` can be imported without the extra.
"""
