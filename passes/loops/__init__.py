"""Loop and Scan: moving work that is the same in every iteration out of the body, and unrolling."""
