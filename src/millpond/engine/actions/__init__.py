"""Actions: what a user counts as one query, however many runs, samples and statements it takes."""
