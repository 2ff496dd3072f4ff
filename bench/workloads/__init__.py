"""A module a capability. Each has `WORKLOADS`, a list of `harness.Workload`."""
