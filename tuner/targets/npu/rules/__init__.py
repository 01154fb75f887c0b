"""Which sums go to the accelerator, and in what tiles."""
