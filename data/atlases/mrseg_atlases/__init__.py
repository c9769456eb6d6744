"""The atlas and the demo scan that ship with mrseg."""
