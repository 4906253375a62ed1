"""Loop and Scan: taking out of a body what does not depend on the step, and unrolling it."""
