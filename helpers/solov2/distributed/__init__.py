"""Segmenting many videos at once, on Ray. Ray is imported only when there is work to do."""
