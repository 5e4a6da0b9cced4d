"""Diagnostic sets: questions that each call on one ability, ours or a user's."""
