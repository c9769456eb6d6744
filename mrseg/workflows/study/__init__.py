"""Running the workflow on every scan of a study, and gathering the results."""
