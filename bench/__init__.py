"""Times Rowtide beside its peers, on the same input, and checks that the results are equal."""
