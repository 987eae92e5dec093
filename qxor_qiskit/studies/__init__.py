"""Experiments over models and backends. Each returns tables."""
