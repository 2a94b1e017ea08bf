"""Compiled asynchronous sweeps of associative memories, over one batch of cues per call."""
