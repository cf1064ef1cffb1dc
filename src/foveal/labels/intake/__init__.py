"""What every format shares: decoding text, finding files, and repairing labels into a `Dataset`."""
