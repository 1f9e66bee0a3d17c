"""What a process does as it starts: checking its settings, and setting up its commands and its log."""
