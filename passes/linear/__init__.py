"""Linear layers that merge: in a row, side by side, and with what comes before and after them."""
