"""What every service and worker is built from."""
