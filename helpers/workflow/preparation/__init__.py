"""What every command does first: read the request, choose samples, and convert the precision."""
