"""From running text to sentences."""
