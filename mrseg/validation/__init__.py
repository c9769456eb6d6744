"""Scoring segmentations against a known truth: BrainWeb's, or a simulated one."""
