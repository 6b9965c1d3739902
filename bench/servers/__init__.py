"""Starts memshift and other engines on loopback, for benchmarks and tests."""
