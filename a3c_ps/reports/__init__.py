"""Reports on runs: the numbers, and the page and the table that show them."""
