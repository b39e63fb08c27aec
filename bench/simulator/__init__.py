"""A stand-in for vLLM on a GPU, for tests and benchmarks. Its figures are never a GPU's.

tests/bench/test_contract.py holds it and real vLLM to the same checks.
"""
