"""The work of `trtlab check`."""
