"""What the system tests and the benchmark are built from. tests/conftest.py offers it as fixtures."""
