"""What both sides know of text: alphabets, n-gram models and timed words."""
