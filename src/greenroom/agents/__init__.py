"""The two file formats, skills, and the `Agent` they resolve to."""
