"""Mixture models on plain arrays: no files and no anatomy."""
