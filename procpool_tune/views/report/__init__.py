"""One HTML file that shows a whole sweep, and opens offline."""
