"""What is suspect in a data set that has been read, and the counts and pictures that `check` gives of it."""
