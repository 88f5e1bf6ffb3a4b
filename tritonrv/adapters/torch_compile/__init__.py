"""The parts of the `torch.compile` back end. Its entry point is `adapters/inductor.py`."""
