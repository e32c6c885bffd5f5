"""The work of `trtlab profile`."""
