"""Running sums and the like along an axis."""
