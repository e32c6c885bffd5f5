"""The work of `trtlab fix`."""
