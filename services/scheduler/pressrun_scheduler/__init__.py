"""The scheduler service: schedules and their occurrences."""
