"""The one way in which rows are fetched: stages of tasks, under a leased claim."""
