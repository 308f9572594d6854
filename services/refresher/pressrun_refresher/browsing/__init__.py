"""Looking at data without a run: the tables behind a connection, and stored rows."""
