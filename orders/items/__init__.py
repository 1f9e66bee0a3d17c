"""The catalogue: items and drops, their terms of sale, and the demand that they could not meet."""
