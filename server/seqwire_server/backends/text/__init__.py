"""From scores to words: what every backend does alike."""
