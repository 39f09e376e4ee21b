"""Running the user's tests, and telling steady results from chance."""
