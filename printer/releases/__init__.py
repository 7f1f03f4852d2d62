"""Writing for a release: a table of its spellings, and translations of what it lacks."""
