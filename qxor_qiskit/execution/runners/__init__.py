"""One small adapter for each way of calling a backend."""
