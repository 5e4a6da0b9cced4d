"""Classifiers by name: where each comes from, its identity, and how it is loaded."""
