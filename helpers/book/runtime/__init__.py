"""What runs in a lesson's kernel: the extension, `%needs`, and the cells that download."""
