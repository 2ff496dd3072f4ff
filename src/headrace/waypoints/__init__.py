"""Waypoints: keyed stores, kept as a versioned log of Parquet files. `docs/waypoints.md` describes the format.

Nothing here takes a lock or puts a file in place. A caller that writes holds the waypoint, and says where to stage.
"""
