"""The processes that start and end workers, and run no trial."""
