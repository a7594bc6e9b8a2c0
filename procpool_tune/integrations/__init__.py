"""Ways in from other libraries. Nothing else in the package depends on them."""
