"""From one EM run to the best one: acceleration, starts, moves, subsamples and the choice of k."""
