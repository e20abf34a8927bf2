"""./dev bench. docs/benchmark.md explains the method; a new measurement is a function in rows.py."""
