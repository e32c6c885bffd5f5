"""Video from a URL or a camera. FFmpeg fetches no HTTP itself: it would skip TLS checks and failed parts."""
