"""Runs the product's roles as child processes: for `up`, `demo` and the tests."""
