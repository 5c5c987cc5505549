"""Comparisons with peers and with the machine's limits. `docs/benchmarks.md` has the commands and the figures."""
