"""The program behind `tests/lab/run`. It needs only the standard library, as it makes `.venv`."""
