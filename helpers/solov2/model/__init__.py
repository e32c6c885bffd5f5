"""The network, from a frame in its square to decoded instances."""
