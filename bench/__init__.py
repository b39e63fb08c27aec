"""The engine simulator and the benchmarks. Not shipped."""
